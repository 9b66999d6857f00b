// Order statistics on the CPU, with the promises of backend.h.

#ifndef TPS_CPU_SELECT_H_
#define TPS_CPU_SELECT_H_

#include "cc/core/problem.h"
#include "cc/core/selection.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

void Select(const Problem& problem, const Selection& selection, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SELECT_H_
