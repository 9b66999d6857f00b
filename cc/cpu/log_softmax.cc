// It goes as the gradient of logsumexp does, with another message and another formula for a row.

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/scatter.h"

namespace tps::cpu {

void LogSoftmax(const Problem& problem, void* out, Host& host) {
  const Host::Scope scope(host);
  const int64_t positions = problem.positions(), row_bytes = problem.row_bytes();
  PreferHugePages(out, positions * row_bytes);
  const double unused = Limits<double>::kLowest;
  if (problem.all_groups() * problem.width == 0 || problem.rows == 0) {
    ValidateGrouping(problem);
    return FillRows(host, unused, problem, out);
  }
  const Job job = {problem, {Reduction::kLogSumExp}, /*backward=*/true};
  const bool sends_by_ids = LookUnsorted(problem) && ShouldSendByIds(job);
  // Else, as for a pick, the entries keep their positions.
  const Sequence sequence =
      Lower(sends_by_ids ? job : Job{problem, {Reduction::kLast}, /*backward=*/false}, host);
  const Course course(host, job, sequence);
  Kernels kernels = FindKernels(Reduction::kLogSumExp, problem.dtype, false);
  kernels.seed = kernels.seed_log_shares;
  kernels.deliver = kernels.deliver_log_shares;
  if (sends_by_ids) {
    const Store messages = DisjointMessages(host, sequence, course, {{kernels}})[0];
    return SendByIds(problem, kernels, messages.From(0), unused, out, host);
  }
  if (sequence.groups.lengths.total < positions) FillRows(host, unused, problem, out);
  Sink sink = {out, false, false, sequence.positions};
  sink.streams = ShouldStream(out, positions, row_bytes);
  sink.is_large = IsLargeOutput(positions, row_bytes);
  Send(host, sequence, course, {{kernels}}, sink);
}

}  // namespace tps::cpu
