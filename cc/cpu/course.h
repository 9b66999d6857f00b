// The strategy for a sequence, with all that has to be worked out before it runs.

#ifndef TPS_CPU_COURSE_H_
#define TPS_CPU_COURSE_H_

#include <optional>
#include <vector>

#include "cc/cpu/sequence.h"
#include "cc/cpu/tiling.h"

namespace tps::cpu {

// Bounds on where ranges lie, for each chunk of them.
class Envelope {
 public:
  Envelope() = default;
  Envelope(Host& host, const Groups& ranges);

  // See Census.
  int64_t reach() const;
  // Entries that hold all of these ranges.
  Span EntriesOf(Span ranges) const;
  // Whole chunks of ranges, among which are all that touch these entries.
  Span RangesOf(Span entries) const;
  // Runs of ranges that each move on by about so many entries, or have so many ranges.
  std::vector<Span> Cut(int64_t entries, int64_t ranges) const;

 private:
  int64_t ranges_ = 0, chunks_ = 0;
  int64_t* starts_ = nullptr;  // no range of this chunk or a later one starts before
  int64_t* ends_ = nullptr;    // no range of this chunk or an earlier one ends after
};

struct Course {
  Course(Host& host, const Job& job, const Sequence& sequence);

  int64_t BandWidth(const Job& job) const { return ChooseBandWidth(job, census, strategy); }

  // What is left after kCoarse: the ends of the ranges cut the entries into these intervals, and
  // all below counts intervals in place of entries.
  std::optional<Groups> intervals;
  Strategy strategy;
  Groups ranges;
  Census census;
  Envelope envelope;  // unless the strategy is kDirect or kSliding
  Tiling tiling = {};
};

}  // namespace tps::cpu

#endif  // TPS_CPU_COURSE_H_
