// Bounds with their statistics, and the ways to build them.

#ifndef TPS_CPU_GROUPS_H_
#define TPS_CPU_GROUPS_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "cc/core/span.h"
#include "cc/cpu/kernels.h"
#include "cc/cpu/parallel.h"

namespace tps::cpu {

// Of the lengths of some groups.
struct Census {
  __int128 total = 0;  // overlapping ranges, and bad lengths, may exceed 64 bits
  int64_t longest = 0;
  int64_t shortest = std::numeric_limits<int64_t>::max();

  void Add(int64_t length) { Add({length, length, length}); }
  void Add(const Census& other) {
    total += other.total;
    longest = std::max(longest, other.longest);
    shortest = std::min(shortest, other.shortest);
  }
};

struct Groups : Bounds {
  Span operator[](int64_t group) const { return {starts[group], ends[group]}; }
  Bounds Slice(int64_t first, int64_t size) const { return {starts + first, ends + first, size}; }

  Census census;
};

inline Groups FromSplits(const int64_t* splits, int64_t count, const Census& census) {
  return {{splits, splits + 1, count}, census};
}

// Merges the results of survey(begin, end) over [0, count).
template <class Survey>
Census TakeCensus(Host& host, int64_t count, Survey survey) {
  std::vector<Census> shards(WorkersFor(host, 4.0 * count));
  ForEachShard(host, shards.size(), count,
               [&](int shard, int64_t begin, int64_t end) { shards[shard] = survey(begin, end); });
  Census all;
  for (const Census& shard : shards) all.Add(shard);
  return all;
}

template <class SpanOf>
Groups FromSpans(Host& host, int64_t count, SpanOf span_of) {
  int64_t* starts = host.New<int64_t>(count);
  int64_t* ends = host.New<int64_t>(count);
  return {{starts, ends, count}, TakeCensus(host, count, [=](int64_t begin, int64_t end) {
            Census census;
            for (int64_t group = begin; group < end; ++group) {
              const Span span = span_of(group);
              starts[group] = span.start;
              ends[group] = span.end;
              census.Add(span.size());
            }
            return census;
          })};
}

// Consecutive groups from 0. The census tells whether the lengths were sound.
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
  std::vector<Census> censuses(shards);
  ForEachShard(host, shards, count, [&, splits, length_of](int shard, int64_t begin, int64_t end) {
    Census census;
    uint64_t split = offsets[shard];
    for (int64_t group = begin; group < end; ++group) {
      const int64_t length = length_of(group);
      splits[group + 1] = split += length;
      census.Add(length);
    }
    censuses[shard] = census;
  });
  Census all;
  for (const Census& census : censuses) all.Add(census);
  return FromSplits(splits, count, all);
}

// List k holds values[groups[k].start] up to values[groups[k].end].
struct Lists {
  Groups groups;
  const int64_t* values;

  int64_t size() const { return static_cast<int64_t>(groups.census.total); }
};

// A stable counting sort. emit(begin, end, put) calls put(key, value) about `puts_each` times for
// each of the items [begin, end), and in the same way whenever it is asked.
template <class Emit>
Lists SortIntoLists(Host& host, int64_t items, int64_t keys, Emit emit, int64_t puts_each = 1) {
  const double puts = 1.0 * items * puts_each;
  // Each shard has a histogram, so more shards pay only where the values outnumber the keys.
  const int shards =
      static_cast<int>(std::min<double>(WorkersFor(host, 8 * puts), 1 + 2 * puts / (keys + 1)));
  int64_t* cursors = host.New<int64_t>(CheckedProduct(shards, keys));
  ForEachShard(host, shards, items, [=](int shard, int64_t begin, int64_t end) {
    int64_t* counts = cursors + shard * keys;
    std::fill_n(counts, keys, 0);
    emit(begin, end, [counts](int64_t key, int64_t) { ++counts[key]; });
  });
  const Groups groups = FromLengths(host, keys, [=](int64_t key) {
    int64_t count = 0;
    for (int shard = 0; shard < shards; ++shard) count += cursors[shard * keys + key];
    return count;
  });
  ParallelFor(host, keys, 2 * shards, [=](int64_t begin, int64_t end) {
    for (int64_t key = begin; key < end; ++key) {
      int64_t next = groups.starts[key];
      for (int shard = 0; shard < shards; ++shard) {
        const int64_t count = cursors[shard * keys + key];
        cursors[shard * keys + key] = next;
        next += count;
      }
    }
  });
  int64_t* values = host.New<int64_t>(groups.starts[keys]);
  ForEachShard(host, shards, items, [=](int shard, int64_t begin, int64_t end) {
    int64_t* next = cursors + shard * keys;
    emit(begin, end, [=](int64_t key, int64_t value) { values[next[key]++] = value; });
  });
  return {groups, values};
}

}  // namespace tps::cpu

#endif  // TPS_CPU_GROUPS_H_
