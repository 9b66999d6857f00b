// The forward pass.

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/overlap.h"
#include "cc/cpu/scatter.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// Turns the states of one reduction into its result.
class Output {
 public:
  Output(const Problem& problem, const Sequence& sequence, const Result& result, Monoids& monoids)
      : problem_(problem),
        sequence_(sequence),
        result_(result),
        kernels_(FindKernels(result.reduction, problem.dtype, problem.weighted())),
        monoid_(kernels_.finish ? monoids.Add(kernels_.forward) : -1),
        element_bytes_(IsIndexValued(result.reduction) ? 8 : SizeOf(problem.dtype)),
        row_bytes_(element_bytes_ * problem.width),
        streams_(!IsIndexValued(result.reduction) &&
                 ShouldStream(result.data, problem.all_groups(), row_bytes_)) {}

  void Write(const Batch& batch) const {
    char* out = Advance(result_.data, batch.first * row_bytes_);
    if (kernels_.finish) {
      kernels_.finish(batch.states[monoid_], batch.bounds, problem_.width, result_.empty, out,
                      streams_);
    }
    const Reduction reduction = result_.reduction;
    const bool needs_bounds = IsIndexValued(reduction) || PicksOneRow(reduction);
    const bool is_zero_if_empty = IsLinear(reduction) && !problem_.weighted();
    const bool fills_empty =
        sequence_.groups.census.shortest == 0 && !(is_zero_if_empty && result_.empty == 0);
    if (!needs_bounds && !fills_empty) return;
    for (int64_t group = 0; group < batch.bounds.count; ++group, out += row_bytes_) {
      const Span span = {batch.bounds.starts[group], batch.bounds.ends[group]};
      if (span.size() == 0) {
        WriteEmpty(out);
      } else if (needs_bounds) {
        WriteFromBounds(span, out);
      }
    }
  }

 private:
  void WriteEmpty(void* out) const {
    const auto fill = [&](auto bits) {
      std::fill_n(static_cast<decltype(bits)*>(out), problem_.width, bits);
    };
    if (element_bytes_ == 1) fill(static_cast<uint8_t>(result_.empty));
    if (element_bytes_ == 2) fill(static_cast<uint16_t>(result_.empty));
    if (element_bytes_ == 4) fill(static_cast<uint32_t>(result_.empty));
    if (element_bytes_ == 8) fill(result_.empty);
  }

  void WriteFromBounds(Span group, void* out) const {
    int64_t* numbers = static_cast<int64_t*>(out);
    if (PicksOneRow(result_.reduction)) {
      const int64_t entry = result_.reduction == Reduction::kFirst ? group.start : group.end - 1;
      std::memcpy(out, Advance(problem_.x, sequence_.RowOf(entry) * row_bytes_), row_bytes_);
    } else if (result_.reduction == Reduction::kCount) {
      std::fill_n(numbers, problem_.width, group.size());
    } else {
      // argmin and argmax have found entries, all in the group's slice.
      const int64_t slice = problem_.slices() == 1 ? 0 : sequence_.PositionOf(group.start) / rows();
      for (int64_t column = 0; column < problem_.width; ++column) {
        numbers[column] = sequence_.PositionOf(numbers[column]) - slice * rows();
      }
    }
  }

  int64_t rows() const { return problem_.rows; }

  const Problem& problem_;
  const Sequence& sequence_;
  Result result_;
  Kernels kernels_;
  int monoid_;
  int64_t element_bytes_, row_bytes_;
  bool streams_;
};

}  // namespace

void Pool(const Problem& problem, const std::vector<Result>& results, Host& host) {
  if (problem.all_groups() * problem.width == 0) return ValidateGrouping(problem);
  for (const Result& result : results) {
    PreferHugePages(result.data, problem.all_groups() * problem.row_bytes());
  }
  if (PoolByScatter(problem, results, host)) return;
  const Sequence sequence = Lower(problem, /*backward=*/false, host);
  Monoids monoids;
  std::vector<Output> outputs;
  for (const Result& result : results) outputs.emplace_back(problem, sequence, result, monoids);
  FoldGroups(host, sequence, monoids, BatchingFor(host, sequence), [&](const Batch& batch) {
    for (const Output& output : outputs) output.Write(batch);
  });
}

}  // namespace tps::cpu
