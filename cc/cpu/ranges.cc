#include "cc/cpu/ranges.h"

#include <optional>

#include "cc/core/validation.h"

namespace tps::cpu {
namespace {

// Reads one thread's share of the ranges of all slices. Empty ranges move to the end of the last
// one with rows, so that padding does not upset the order.
class RangeReader {
 public:
  RangeReader(const Problem& problem, int64_t* starts, int64_t* ends)
      : problem_(problem), starts_(starts), ends_(ends) {}

  void Read(int64_t group, int64_t end) {
    const int64_t groups = problem_.groups;
    last_ = RangeBefore(group);
    while (group < end) {
      const int64_t slice = group / groups, offset = slice * problem_.rows;
      const int64_t shift = (slice / problem_.outer - slice) * groups;
      for (const int64_t stop = Least(end, (slice + 1) * groups); group < stop;) {
        // The kernel compares each range with the pair before it, so that must be `last_`.
        if (!ReadOne(group, group + shift, offset)) {
          ++group;
          continue;
        }
        const int64_t count = Least(kCheckpoint, stop - ++group) / kSlack * kSlack;
        if (count > 0) ReadMany(group, group + shift, count, offset);
        group += count;
      }
    }
  }

  Lengths lengths;
  RangeOrder found;
  bool sound = true;

 private:
  Span Given(int64_t pair) const {
    return {problem_.index[2 * pair], problem_.index[2 * pair + 1]};
  }

  Span RangeBefore(int64_t group) const {
    const int64_t groups = problem_.groups, rows = problem_.rows;
    while (group-- > 0) {
      const Span range = Given(group / groups / problem_.outer * groups + group % groups);
      if (range.start == range.end) continue;
      const int64_t offset = group / groups * rows;
      return {offset + std::clamp<int64_t>(range.start, 0, rows),
              offset + std::clamp<int64_t>(range.end, 0, rows)};
    }
    return {0, 0};
  }

  // Returns whether the range has rows.
  bool ReadOne(int64_t group, int64_t pair, int64_t offset) {
    const Span given = Given(pair);
    const bool has_rows = given.start >= 0 && given.start < given.end && given.end <= problem_.rows;
    sound &= has_rows || given.start == given.end;
    Span range = {last_.end, last_.end};
    if (has_rows) {
      range = {offset + given.start, offset + given.end};
      found.Add({range.start - last_.end, (range.start - last_.start) | (range.end - last_.end),
                 (last_.end - range.start) | (range.end - last_.start), range.end});
      last_ = range;
    }
    starts_[group] = range.start;
    ends_[group] = range.end;
    lengths.Add(range.size());
    return has_rows;
  }

  void ReadMany(int64_t group, int64_t pair, int64_t count, int64_t offset) {
    RangeSurvey survey;
    if (FindIndexKernels().read_ranges(problem_.index, pair, count, problem_.rows, offset,
                                       starts_ + group, ends_ + group, survey)) {
      found.Add(survey.order);
      lengths.Add({survey.total, survey.longest, survey.shortest});
      last_ = {starts_[group + count - 1], ends_[group + count - 1]};
      return;
    }
    for (int64_t at = 0; at < count; ++at) ReadOne(group + at, pair + at, offset);
  }

  const Problem& problem_;
  int64_t *starts_, *ends_;
  Span last_ = {0, 0};
};

}  // namespace

Sequence ReadRanges(const Problem& problem, Host& host) {
  const int64_t count = problem.all_groups();
  int64_t* starts = host.New<int64_t>(count);
  int64_t* ends = host.New<int64_t>(count);
  std::vector<std::optional<RangeReader>> shards(WorkersFor(host, 2.0 * count));
  ForEachShard(host, shards.size(), count, [&](int shard, int64_t begin, int64_t end) {
    RangeReader reader(problem, starts, ends);
    reader.Read(begin, end);
    shards[shard].emplace(reader);
  });
  Lengths lengths;
  RangeOrder found;
  for (const std::optional<RangeReader>& shard : shards) {
    if (!shard->sound) ValidateGrouping(problem);
    lengths.Add(shard->lengths);
    found.Add(shard->found);
  }
  const Order order = found.overlaps >= 0   ? Order::kDisjoint
                      : found.retreats >= 0 ? Order::kSliding
                                            : Order::kAny;
  const bool covers_all = found.leaves_gap >= 0 && found.furthest == problem.positions();
  return {{{starts, ends, count}, lengths}, order, problem.positions(), {}, {}, covers_all};
}

}  // namespace tps::cpu
