// The cheapest reductions over unsorted ids, without the sort.

#ifndef TPS_CPU_SCATTER_H_
#define TPS_CPU_SCATTER_H_

#include "cc/core/problem.h"
#include "cc/cpu/host.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {

// Adds rows straight into their groups, if that is the job's strategy. Returns whether it is.
bool PoolByScatter(const Job& job, const Result& result, Host& host);

// Takes each row's gradient from its group, in the order of the rows. The reduction must be a
// linear fold, or have a tally backward.
void SpreadByIds(const Problem& problem, const Upstream& upstream, void* gradient, Host& host);

// The same from the stored messages of one sender, for ShouldSendByIds. A row in no group gets
// `unused`.
void SendByIds(const Problem& problem, const Kernels& kernels, States messages, double unused,
               void* gradient, Host& host);

// For a linear reduction: for each group, the gradient of each of its rows.
const void* MessagesByIds(const Problem& problem, const Upstream& upstream, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_SCATTER_H_
