// The kernels of a scan, which give each row the result of its group so far.

#ifndef TPS_CPU_RUNNING_H_
#define TPS_CPU_RUNNING_H_

#include <cstdint>

#include "cc/cpu/kernels.h"

namespace tps::cpu {

// The three arrays are [positions, width].
struct Running {
  const void* x;
  const void* factors;  // if any
  void* out;
  int64_t width;
  Indices positions;  // of each entry, unless that is its own number
  bool reverse, exclusive;
  int empty;  // the result before the first row
};

using RunningKernel = void (*)(const Running&, Bounds);
using FindRunning = RunningKernel(Reduction, DType, bool has_factors);

// Of the target in use, for what Call::CheckTypes allows.
FindRunning FindRunningKernel;

}  // namespace tps::cpu

#endif  // TPS_CPU_RUNNING_H_
