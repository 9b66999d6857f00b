// Which groups hold each position.

#ifndef TPS_CUDA_BACKWARD_COVERAGE_H_
#define TPS_CUDA_BACKWARD_COVERAGE_H_

#include <cstdint>

#include "cc/cuda/backward/endpoints.h"
#include "cc/cuda/layout.h"

namespace tps::cuda {

// The positions from some one up to `end`, which the same groups hold. The mask has no say.
struct Stretch {
  static constexpr int64_t kNone = -1, kSpoiled = -2;

  int64_t holders;  // one of those two, or the group, or for ranges a rank of the Endpoints
  int64_t end;
};

struct Coverage {
  // It reports a bad id, so that a gradient that needs no sort needs no other check.
  __device__ Stretch From(int64_t position) const {
    const int64_t slice = position / bounds.rows, example = slice / bounds.outer;
    const int64_t slice_end = (slice + 1) * bounds.rows;
    if (faults.spoiled && faults.spoiled[example]) return {Stretch::kSpoiled, slice_end};
    if (ids) {
      const int64_t id = ids[position - (slice - example) * bounds.rows];
      if (id < 0) return {Stretch::kNone, position + 1};
      if (id < bounds.groups) return {slice * bounds.groups + id, position + 1};
      if (faults.flag) *faults.flag = 1;
      return {Stretch::kSpoiled, position + 1};
    }
    if (has_ranges()) {
      const int64_t passed = endpoints.sorted.FirstWith(position + 1);
      const int64_t next = passed < endpoints.count() ? endpoints.sorted.Key(passed) : slice_end;
      return {endpoints.AreOpenAfter(passed) ? passed - 1 : Stretch::kNone, Least(next, slice_end)};
    }
    const auto [group, span] = bounds.Near(position);
    if (span.start <= position && position < span.end) return {group, span.end};
    return {Stretch::kNone, position + 1};
  }

  TPS_INLINE bool has_ranges() const { return endpoints.partners != nullptr; }

  Bounds bounds;
  Faults faults;
  Indices ids;
  Endpoints endpoints;
};

inline Coverage Cover(const Problem& problem, const Layout& layout, Device& device) {
  Coverage coverage = {layout.bounds, layout.faults};
  if (problem.grouping() == Grouping::kIds) coverage.ids = problem.index;
  if (layout.bounds.are_ranges)
    coverage.endpoints = SortEndpoints(layout.bounds, layout.faults, device);
  return coverage;
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_COVERAGE_H_
