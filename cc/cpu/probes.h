// What tests may ask and change. Python reaches the functions through ctypes, while no op runs.

#ifndef TPS_CPU_PROBES_H_
#define TPS_CPU_PROBES_H_

#include <cstdint>

#include "cc/cpu/strategy.h"

namespace tps::cpu {

// Notes that a strategy is about to run, and returns it.
Strategy Take(Strategy strategy);

}  // namespace tps::cpu

#pragma GCC visibility push(default)
extern "C" {

// The field of Tuning with this name, or null.
int64_t* tps_tuning(const char* name);

// The names of the strategies that have run since this was last asked, with spaces between them.
const char* tps_strategies_taken();

// The table of reductions as JSON.
const char* tps_reductions();
}
#pragma GCC visibility pop

#endif  // TPS_CPU_PROBES_H_
