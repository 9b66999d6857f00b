// Bounds with their statistics, and the ways to build them.

#ifndef TPS_CPU_GROUPS_H_
#define TPS_CPU_GROUPS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/span.h"
#include "cc/cpu/census.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {

// Consecutive groups may stay as the caller gave them, with no starts or ends. For short groups,
// writing those out would take longer than the reduction.
struct Groups : Bounds {
  using Room = int64_t[kMostGroupsPerBundle + 1];

  bool are_consecutive() const { return given || is_consecutive(); }
  // Takes at most kMostGroupsPerBundle groups, unless there are starts.
  Bounds Slice(int64_t first, int64_t size, Room& room) const;
  // The same groups, with starts and ends.
  Groups WrittenOut(Host& host) const;
  // From the start of the first to the end of the last.
  Span Hull() const;
  // It needs starts and ends.
  Span operator[](int64_t group) const { return {starts[group], ends[group]}; }

  Lengths lengths;
  Indices given = {};                    // lengths if there are checkpoints, and else splits
  const int64_t* checkpoints = nullptr;  // the start of every kCheckpoint-th group
};

inline Groups FromSplits(const int64_t* splits, int64_t count, const Lengths& lengths) {
  return {{splits, splits + 1, count}, lengths};
}

// Their statistics tell whether the lengths were sound.
Groups FromGivenLengths(Host& host, Indices lengths, int64_t count);

// Merges the results of survey(begin, end) over [0, count).
template <class Survey>
Lengths SurveyAll(Host& host, int64_t count, Survey survey) {
  std::vector<Lengths> shards(WorkersFor(host, 4.0 * count));
  ForEachShard(host, shards.size(), count,
               [&](int shard, int64_t begin, int64_t end) { shards[shard] = survey(begin, end); });
  Lengths all;
  for (const Lengths& shard : shards) all.Add(shard);
  return all;
}

// The least and the greatest of some numbers, as `shortest` and `longest`, which is at least 0.
Lengths ExtremesOf(Host& host, Indices numbers, int64_t count);

// Whether they are all in [0, bound).
inline bool AreBelow(Host& host, Indices numbers, int64_t count, int64_t bound) {
  const Lengths extremes = ExtremesOf(host, numbers, count);
  return count == 0 || (extremes.shortest >= 0 && extremes.longest < bound);
}

template <class SpanOf>
Groups FromSpans(Host& host, int64_t count, SpanOf span_of) {
  int64_t* starts = host.New<int64_t>(count);
  int64_t* ends = host.New<int64_t>(count);
  return {{starts, ends, count}, SurveyAll(host, count, [=](int64_t begin, int64_t end) {
            Lengths lengths;
            for (int64_t group = begin; group < end; ++group) {
              const Span span = span_of(group);
              starts[group] = span.start;
              ends[group] = span.end;
              lengths.Add(span.size());
            }
            return lengths;
          })};
}

template <class SplitOf>
Groups FromSplitsOf(Host& host, int64_t count, SplitOf split_of) {
  int64_t* splits = host.New<int64_t>(count + 1);
  splits[0] = split_of(0);
  return FromSplits(splits, count, SurveyAll(host, count, [=](int64_t begin, int64_t end) {
                      Lengths lengths;
                      for (int64_t start = split_of(begin); begin < end; ++begin) {
                        splits[begin + 1] = split_of(begin + 1);
                        lengths.Add(splits[begin + 1] - start);
                        start = splits[begin + 1];
                      }
                      return lengths;
                    }));
}

// Consecutive groups from 0. Their statistics tell whether the lengths were sound.
template <class LengthOf>
Groups FromLengths(Host& host, int64_t count, LengthOf length_of) {
  int64_t* splits = host.New<int64_t>(count + 1);
  splits[0] = 0;
  const int shards = WorkersFor(host, 2.0 * count);
  std::vector<uint64_t> offsets(shards + 1);
  if (shards > 1) {
    ForEachShard(host, shards, count, [&, length_of](int shard, int64_t begin, int64_t end) {
      uint64_t total = 0;
      for (int64_t group = begin; group < end; ++group) total += length_of(group);
      offsets[shard + 1] = total;
    });
    for (int shard = 0; shard < shards; ++shard) offsets[shard + 1] += offsets[shard];
  }
  std::vector<Lengths> parts(shards);
  ForEachShard(host, shards, count, [&, splits, length_of](int shard, int64_t begin, int64_t end) {
    Lengths part;
    uint64_t split = offsets[shard];
    for (int64_t group = begin; group < end; ++group) {
      const int64_t length = length_of(group);
      splits[group + 1] = split += length;
      part.Add(length);
    }
    parts[shard] = part;
  });
  Lengths all;
  for (const Lengths& part : parts) all.Add(part);
  return FromSplits(splits, count, all);
}

}  // namespace tps::cpu

#endif  // TPS_CPU_GROUPS_H_
