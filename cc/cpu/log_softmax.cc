// It goes as the gradient of logsumexp does, with another message and another formula for a row.

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/rows.h"

namespace tps::cpu {

void LogSoftmax(const Problem& problem, void* out, Host& host) {
  const Host::Scope scope(host);
  const int64_t positions = problem.positions(), row_bytes = problem.row_bytes();
  PreferHugePages(out, positions * row_bytes);
  const auto clear = [&] { FillRows(host, Limits<double>::kLowest, problem, out); };
  if (problem.all_groups() * problem.width == 0 || problem.rows == 0) {
    ValidateGrouping(problem);
    return clear();
  }
  // As for a pick, the entries keep their positions.
  const Sequence sequence = Lower({problem, {Reduction::kLast}, /*backward=*/false}, host);
  if (sequence.groups.lengths.total < positions) clear();
  const Course course(host, {problem, {Reduction::kLogSumExp}, /*backward=*/true}, sequence);
  Kernels kernels = FindKernels(Reduction::kLogSumExp, problem.dtype, false);
  kernels.seed = kernels.seed_log_shares;
  kernels.deliver = kernels.deliver_log_shares;
  const bool streams = ShouldStream(out, positions, row_bytes);
  Send(host, sequence, course, {{kernels}},
       {out, false, false, sequence.positions, nullptr, streams});
}

}  // namespace tps::cpu
