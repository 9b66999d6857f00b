// The ops behind rolling on the CPU. The rules of backend.h hold.

#ifndef TPS_CPU_ROLLING_H_
#define TPS_CPU_ROLLING_H_

#include "cc/core/last_rows.h"
#include "cc/core/rolling.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

void RollingRanges(const Rolling& rolling, const RollingOutputs& outputs, Host& host);

void PoolLastRows(const LastRows& problem, void* result, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_ROLLING_H_
