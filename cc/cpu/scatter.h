// The cheapest reductions over unsorted ids, without the sort. Each function returns false, having
// written nothing, for a problem that it does not serve.

#ifndef TPS_CPU_SCATTER_H_
#define TPS_CPU_SCATTER_H_

#include <vector>

#include "cc/core/problem.h"
#include "cc/cpu/host.h"

namespace tps::cpu {

// Adds narrow rows straight into their groups.
bool PoolByScatter(const Problem& problem, const std::vector<Result>& results, Host& host);

// Takes each row's gradient from its group, in the order of the rows.
bool SpreadByIds(const Problem& problem, const std::vector<Upstream>& upstreams,
                 const Gradients& gradients, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SCATTER_H_
