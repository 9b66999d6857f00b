// The errors that only values reveal. Backends find that something is wrong as fast as they can,
// and then call these, on host memory, to name the first fault.

#ifndef TPS_CORE_VALIDATION_H_
#define TPS_CORE_VALIDATION_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/core/windows.h"

namespace tps {

// Throws InvalidArgument for the first bad range, split, length or id, if there is one.
void ValidateGrouping(const Problem& problem);

// The same for the first bad length, or time that is NaN or out of order.
void ValidateWindows(const Windows& windows);

[[noreturn]] void FailOnGatherIndex(const Problem& problem, int64_t position);

}  // namespace tps

#endif  // TPS_CORE_VALIDATION_H_
