// The cheapest reductions over unsorted ids, without the sort.

#ifndef TPS_CPU_SCATTER_H_
#define TPS_CPU_SCATTER_H_

#include "cc/core/problem.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

// Whether PoolByScatter has this reduction, and SpreadByIds its gradient.
bool CanScatter(Reduction reduction, DType dtype);

// Adds narrow rows straight into their groups.
void PoolByScatter(const Problem& problem, const Result& result, Host& host);

// Takes each row's gradient from its group, in the order of the rows. Beyond what CanScatter, it
// serves every linear fold.
void SpreadByIds(const Problem& problem, const Upstream& upstream, void* gradient, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SCATTER_H_
