// The choice of instruction set. Python reaches it through ctypes.

#ifndef TPS_CPU_TARGETS_H_
#define TPS_CPU_TARGETS_H_

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// The targets that this CPU can run, from the best down. Null past the last.
const char* tps_cpu_targets(int at);

const char* tps_cpu_target();

// Returns whether this CPU can run the target. It must not be called while an op runs.
bool tps_set_cpu_target(const char* name);
}
#pragma GCC visibility pop

#endif  // TPS_CPU_TARGETS_H_
