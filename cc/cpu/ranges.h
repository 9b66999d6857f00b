#ifndef TPS_CPU_RANGES_H_
#define TPS_CPU_RANGES_H_

#include "cc/cpu/sequence.h"

namespace tps::cpu {

// ReadGrouping for ranges. It also finds their order.
Sequence ReadRanges(const Problem& problem, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_RANGES_H_
