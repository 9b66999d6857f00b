// The forward pass.

#include <cstring>

#include "cc/core/error.h"
#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/bands.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/overlap.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/scatter.h"
#include "cc/cpu/skipping.h"

namespace tps::cpu {
namespace {

// Turns the states of one reduction into its result.
class Output {
 public:
  Output(const Job& job, const Sequence& sequence, const Result& result)
      : problem_(job.problem),
        sequence_(sequence),
        result_(result),
        family_(FamilyOf(result.reduction)),
        kernels_(KernelsFor(job, result.reduction, problem_.dtype)),
        element_bytes_(problem_.BytesOf(result.reduction)),
        row_bytes_(element_bytes_ * problem_.width),
        streams_(!IsIndexValued(result.reduction) &&
                 ShouldStream(result.data, problem_.all_groups(), row_bytes_)),
        fewest_(problem_.missing.Fewest(result.reduction)),
        ddof_(problem_.missing.Ddof(result.reduction)) {
    if (!problem_.missing.skipna) return;
    if (problem_.dtype == DType::kFloat32 &&
        sequence.groups.lengths.longest > kMostSkippingFloatRows) {
      Fail("with skipna, a group of float32 may have at most ", kMostSkippingFloatRows, " rows");
    }
    finish_skipping_ = FindSkippingKernels(result.reduction, problem_.dtype).finish;
  }

  const Kernels& kernels() const { return kernels_; }

  Results AsOnlyResults() const {
    if (!kernels_.finish) return {};
    return {result_.data, kernels_.finish_copies, kernels_.fold_and_finish};
  }

  // Adds the monoid that this result needs, if it needs one.
  void Join(Monoids& monoids, bool fuses) {
    field_ = fuses ? Greatest(kernels_.fused_field, 0) : 0;
    const bool is_part = fuses && kernels_.fused_field >= 0;
    if (!kernels_.finish && !finish_skipping_) return;
    monoid_ = monoids.Add(is_part ? kernels_.fused : kernels_.forward);
  }

  void Write(const Bundle& bundle) const {
    char* out = Advance(result_.data, bundle.first * row_bytes_);
    if (finish_skipping_) {
      return finish_skipping_(bundle.states[monoid_], bundle.bounds.count * problem_.width,
                              {fewest_, ddof_, result_.empty, streams_}, out);
    }
    if (kernels_.finish && !bundle.is_finished) {
      States states = bundle.states[monoid_];
      states.data = Advance(states.data, field_ * states.plane * kernels_.forward.element_bytes);
      Groups::Room room;
      kernels_.finish(states, LessDdof(bundle.bounds, room), problem_.width, result_.empty, out,
                      streams_);
    }
    const Reduction reduction = result_.reduction;
    const bool needs_bounds = IsIndexValued(reduction) || !kernels_.finish;
    const bool is_zero_if_empty = IsLinear(reduction) && !problem_.weighted() && fewest_ == 1;
    const bool fills_empty =
        sequence_.groups.lengths.shortest < fewest_ && !(is_zero_if_empty && result_.empty == 0);
    if (!needs_bounds && !fills_empty) return;
    for (int64_t group = 0; group < bundle.bounds.count; ++group, out += row_bytes_) {
      const Span span = {bundle.bounds.starts[group], bundle.bounds.ends[group]};
      if (span.size() < fewest_) {
        FillRow(result_.empty, element_bytes_, problem_.width, out);
      } else if (needs_bounds) {
        WriteFromBounds(span, out);
      }
    }
  }

 private:
  // Finish takes its counts from the bounds.
  Bounds LessDdof(Bounds groups, Groups::Room& ends) const {
    if (ddof_ == 0) return groups;
    for (int64_t at = 0; at < groups.count; ++at) {
      ends[at] = Greatest(groups.starts[at], groups.ends[at] - ddof_);
    }
    return {groups.starts, ends, groups.count};
  }

  void WriteFromBounds(Span group, void* out) const {
    int64_t* numbers = static_cast<int64_t*>(out);
    switch (family_) {
      case Family::kPick: {
        const int64_t entry = Picked(result_.reduction, group.start, group.end);
        std::memcpy(out, Advance(problem_.x, sequence_.RowOf(entry) * row_bytes_), row_bytes_);
        return;
      }
      case Family::kCount:
        std::fill_n(numbers, problem_.width, group.size());
        return;
      case Family::kPlace: {
        // The monoid has found entries, all in the group's slice.
        const int64_t slice =
            problem_.slices() == 1 ? 0 : sequence_.PositionOf(group.start) / rows();
        for (int64_t column = 0; column < problem_.width; ++column) {
          numbers[column] = sequence_.PositionOf(numbers[column]) - slice * rows();
        }
        return;
      }
      case Family::kFold:
      case Family::kProduct:
        return;
    }
  }

  int64_t rows() const { return problem_.rows; }

  const Problem& problem_;
  const Sequence& sequence_;
  Result result_;
  Family family_;
  Kernels kernels_;
  int monoid_ = -1, field_ = 0;
  int64_t element_bytes_, row_bytes_;
  bool streams_;
  int64_t fewest_, ddof_;
  decltype(SkippingKernels::finish) finish_skipping_ = nullptr;
};

Monoids MonoidsOf(std::vector<Output>& outputs, const Source& source, Strategy strategy) {
  const MonoidKernels* fused = nullptr;
  unsigned parts = 0;
  for (const Output& output : outputs) {
    if (output.kernels().fused_field < 0) continue;
    fused = &output.kernels().fused;
    parts |= 1u << output.kernels().fused_field;
  }
  const bool fuses = fused && ShouldFuse(source, *fused, __builtin_popcount(parts), strategy);
  Monoids monoids;
  for (Output& output : outputs) output.Join(monoids, fuses);
  return monoids;
}

// Returns how many columns fit the scratch at once. Unless that is all, it has done nothing.
int64_t PoolIfItFits(const Job& job, const std::vector<Result>& results, Host& host) {
  const Problem& problem = job.problem;
  const Host::Scope scope(host);
  const Sequence sequence = Lower(job, host);
  const Course course(host, job, sequence);
  if (const int64_t columns = course.BandWidth(job); columns < problem.width) return columns;
  std::vector<Output> outputs;
  outputs.reserve(results.size());
  for (const Result& result : results) outputs.emplace_back(job, sequence, result);
  const Monoids monoids = MonoidsOf(outputs, sequence.source, course.strategy);
  const Passes passes = monoids.size() > 1 ? Passes::kSeveral : Passes::kOne;
  const auto write = [&](const Bundle& bundle) {
    for (const Output& output : outputs) output.Write(bundle);
  };
  FoldGroups(host, sequence, course, monoids, BundlingFor(host, course, problem.width, passes),
             write, outputs.size() == 1 ? outputs[0].AsOnlyResults() : Results{});
  return problem.width;
}

void PoolAsWords(const Job& of_bytes, std::vector<Result> results, Host& host) {
  Problem words = of_bytes.problem;
  words.dtype = DType::kUInt32;
  words.width /= sizeof(uint32_t);
  for (Result& result : results) result.empty = (result.empty & 0xff) * 0x01010101;
  Job job = {words, of_bytes.reductions, /*backward=*/false};
  job.holds_bytes = true;
  PoolIfItFits(job, results, host);  // without ranges, it always does
}

}  // namespace

void Pool(const Problem& problem, const std::vector<Result>& results, Host& host) {
  if (problem.all_groups() * problem.width == 0) return ValidateGrouping(problem);
  for (const Result& result : results) {
    PreferHugePages(result.data, problem.all_groups() * problem.row_bytes());
  }
  Job job = {problem, {}, /*backward=*/false};
  for (const Result& result : results) job.reductions.push_back(result.reduction);
  if (problem.heads > 1 && !ShouldUseHeads(job)) {
    return PoolInBands(problem, results, problem.head_width(), host,
                       [&](const Problem& head, const auto& own) { Pool(head, own, host); });
  }
  if (LookUnsorted(problem) && PoolByScatter(job, results[0], host)) return;
  if (ShouldPackBytes(job)) return PoolAsWords(job, results, host);
  const int64_t columns = PoolIfItFits(job, results, host);
  if (columns == problem.width) return;
  PoolInBands(problem, results, columns, host,
              [&](const Problem& band, const auto& own) { PoolIfItFits(job.Of(band), own, host); });
}

}  // namespace tps::cpu
