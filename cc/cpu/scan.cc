// Each row gets the result of its group so far.

#include <algorithm>
#include <utility>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/fold.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/running.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {
namespace {

// Any ids will do for a scan. Where most numbers are unused, each example's become their ranks.
void NumberGroups(Problem& problem, Host& host) {
  constexpr int64_t kMostGroupsPerRow = 4;
  const int64_t rows = problem.rows, groups = CountGroups(problem, host);
  if (groups <= kMostGroupsPerRow * rows) return problem.SetGroups(groups);
  const Indices ids = problem.index;
  auto* sorted = host.New<std::pair<int64_t, int64_t>>(problem.batch * rows);
  int64_t* ranks = host.New<int64_t>(problem.batch * rows);
  ParallelFor(host, problem.batch, 64 * rows, [=](int64_t example, int64_t last) {
    for (; example < last; ++example) {
      const int64_t first = example * rows, end = first + rows;
      for (int64_t at = first; at < end; ++at) sorted[at] = {ids[at], at};
      std::sort(sorted + first, sorted + end);
      for (int64_t at = first, rank = -1; at < end; ++at) {
        const auto [id, row] = sorted[at];
        rank += id >= 0 && (rank < 0 || id != sorted[at - 1].first);
        ranks[row] = rank;
      }
    }
  });
  problem.index = {ranks, true};
  problem.SetGroups(rows);
}

}  // namespace

void Scan(const Problem& given, Reduction reduction, ScanOrder order, void* out, Host& host) {
  const Host::Scope scope(host);
  Problem problem = given;
  problem.signature.weights.reset();  // the kernels read them in place
  const int64_t positions = problem.positions(), width = problem.width;
  const bool has_ids = problem.grouping() == Grouping::kIds;
  if (positions * width == 0) return has_ids ? void() : ValidateGrouping(problem);
  if (has_ids) NumberGroups(problem, host);
  const int empty = reduction == Reduction::kProd;
  PreferHugePages(out, positions * problem.row_bytes());
  const auto clear = [&] { FillRows(host, empty, problem, out); };
  if (problem.groups == 0) {
    ValidateGrouping(problem);
    return clear();
  }
  // As for a pick, all that is needed is where the entries are.
  const Sequence sequence = Lower({problem, {Reduction::kLast}, /*backward=*/false}, host);
  if (sequence.groups.lengths.total < positions) clear();
  const Running running = {problem.x,     problem.weights, out,  width, sequence.positions,
                           order.reverse, order.exclusive, empty};
  const RunningKernel kernel = FindRunningKernel(reduction, problem.dtype, given.weighted());
  Bundling(host, sequence.groups, width, Passes::kOne)
      .Run(host, sequence.groups, [&](const Bundle& bundle) { kernel(running, bundle.bounds); });
}

}  // namespace tps::cpu
