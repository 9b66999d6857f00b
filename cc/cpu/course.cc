#include "cc/cpu/course.h"

#include "cc/cpu/bits.h"
#include "cc/cpu/probes.h"

namespace tps::cpu {

Envelope::Envelope(Host& host, const Groups& ranges)
    : ranges_(ranges.count),
      chunks_(CeilDivide(ranges_, tuning.ranges_per_chunk)),
      starts_(host.New<int64_t>(chunks_)),
      ends_(host.New<int64_t>(chunks_)) {
  const int64_t size = tuning.ranges_per_chunk;
  ParallelFor(host, chunks_, size, [&](int64_t chunk, int64_t end) {
    for (const auto survey = FindIndexKernels().survey; chunk < end; ++chunk) {
      const int64_t first = chunk * size, count = Least(size, ranges_ - first);
      starts_[chunk] = survey({ranges.starts, true}, first, count, nullptr).least;
      ends_[chunk] = survey({ranges.ends, true}, first, count, nullptr).greatest;
    }
  });
  for (int64_t at = 1, back = chunks_ - 2; at < chunks_; ++at, --back) {
    ends_[at] = Greatest(ends_[at], ends_[at - 1]);
    starts_[back] = Least(starts_[back], starts_[back + 1]);
  }
}

int64_t Envelope::reach() const {
  int64_t reach = 0;
  for (int64_t at = 0; at < chunks_; ++at) reach = Greatest(reach, ends_[at] - starts_[at]);
  return reach;
}

Span Envelope::EntriesOf(Span ranges) const {
  const int64_t size = tuning.ranges_per_chunk;
  return {starts_[ranges.start / size], ends_[(ranges.end - 1) / size]};
}

Span Envelope::RangesOf(Span entries) const {
  const int64_t first = std::upper_bound(ends_, ends_ + chunks_, entries.start) - ends_;
  const int64_t end = std::lower_bound(starts_, starts_ + chunks_, entries.end) - starts_;
  const auto range_of = [&](int64_t chunk) {
    return Least(chunk * tuning.ranges_per_chunk, ranges_);
  };
  return {range_of(first), range_of(Greatest(first, end))};
}

std::vector<Span> Envelope::Cut(int64_t entries, int64_t ranges) const {
  const int64_t size = tuning.ranges_per_chunk;
  std::vector<Span> runs;
  for (int64_t first = 0, end; first < chunks_; first = end) {
    end = first + 1;
    while (end < chunks_ && ends_[end] - ends_[first] < entries && (end - first) * size < ranges)
      ++end;
    runs.push_back({first * size, Least(end * size, ranges_)});
  }
  return runs;
}

Course::Course(Host& host, const Job& job, const Sequence& sequence)
    : strategy(ChooseStrategy(job, sequence.census())),
      ranges(sequence.groups),
      census(sequence.census()) {
  if (strategy == Strategy::kCoarse) {
    Take(strategy);
    const int64_t words = WordsFor(sequence.entries);
    uint64_t* cuts = host.New<uint64_t>(words);
    std::fill_n(cuts, words, 0);
    for (const int64_t* bounds : {ranges.starts, ranges.ends}) {
      for (int64_t at = 0; at < ranges.count; ++at)
        cuts[bounds[at] >> 6] |= BitsBelow(bounds[at]) + 1;
    }
    const Ranks ranks(host, cuts, sequence.entries);
    intervals = ranks.Intervals(host);
    const int64_t count = intervals->count;
    ranges = ranks.Renumbered(host, ranges);
    census = {ranges.lengths, Order::kAny, ranges.count, count, count, /*is_coarse=*/true};
    strategy = ChooseStrategy(job, census);
  }
  if (strategy == Strategy::kPyramid || strategy == Strategy::kTiles) {
    envelope = Envelope(host, ranges);
    census.reach = envelope.reach();
    strategy = ChooseStrategy(job, census);
  }
  if (ShouldUseHeads(job)) Take(Strategy::kHeads);
  tiling = ChooseTiling(job, census, Take(strategy));
}

}  // namespace tps::cpu
