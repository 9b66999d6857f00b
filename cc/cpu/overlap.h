// Folds groups by any strategy, so that the cost of ranges does not follow their total length.

#ifndef TPS_CPU_OVERLAP_H_
#define TPS_CPU_OVERLAP_H_

#include <vector>

#include "cc/cpu/course.h"
#include "cc/cpu/fold.h"

namespace tps::cpu {

// For entries like these.
inline Pyramid PyramidOver(Span entries, const Course& course, int64_t width) {
  return {entries, course.census.longest, CeilDivide(kSlack, width)};
}

// For each monoid, what the ranges of a course read: rows, or the states of its intervals.
std::vector<Source> SourcesOf(Host& host, const Source& rows, const Course& course,
                              const Monoids& monoids);

// A pyramid for each monoid, which can be built again over other entries.
class Pyramids {
 public:
  // Of up to `entries` entries, for `readers` threads.
  Pyramids(Host& host, const std::vector<Source>& sources, const Course& course,
           const Monoids& monoids, int64_t entries, int64_t bundle_size, int readers);

  // On one thread, or on those of a host.
  void Build(Span entries, Host* host = nullptr);
  // The states of what lies within those entries of a bundle of ranges, for each monoid.
  const States* Answer(Bounds ranges, int reader = 0) const;

 private:
  struct Reader {
    int64_t *within_blocks, *starts, *ends;
    std::vector<Store> direct, answers;
    std::vector<States> states;
  };

  const std::vector<Source>& sources_;
  const Course& course_;
  const Monoids& monoids_;
  std::vector<Store> slots_;
  std::vector<Reader> readers_;
  std::optional<Pyramid> shape_;
};

Bundling BundlingFor(const Host& host, const Course& course, int64_t width, Passes passes);

// A bundle has the sequence's own bounds.
void FoldGroups(Host& host, const Sequence& sequence, const Course& course, const Monoids& monoids,
                const Bundling& bundling, const Consumer& consume, const Results& results = {});

}  // namespace tps::cpu

#endif  // TPS_CPU_OVERLAP_H_
