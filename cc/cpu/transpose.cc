#include "cc/cpu/transpose.h"

#include <numeric>

#include "cc/cpu/bits.h"

namespace tps::cpu {
namespace {

// One pass with a cursor for each key.
template <class Place>
Groups PlaceAtOnce(Indices keys, int64_t entries, int64_t bound, Host& host, Place place) {
  return keys.Visit([&](const auto* numbers) {
    return PlaceByKey(host, entries, bound, [=](int64_t at) { return numbers[at]; }, place);
  });
}

// Its counts tell which rows are read.
Readers SortAtOnce(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                   Host& host) {
  const Lists lists = TransposeAll(rows, values, entries, table, bound, host).lists;
  const Groups all = lists.groups;
  int64_t* used = host.New<int64_t>(table + 1);
  int64_t count = 0;
  for (int64_t row = 0; row < table; ++row) {
    used[count] = row;
    count += all[row].size() > 0;
  }
  used[count] = table;
  return {
      used,
      {FromSplitsOf(host, count, [=](int64_t at) { return all.starts[used[at]]; }), lists.values}};
}

// Side by side, so that placing one misses the cache once.
template <class Index>
struct Pair {
  Index row, value;
};

// By the low bits of their rows. Returns which of the two arrays then has them.
template <class Index>
const Pair<Index>* SortBucket(Pair<Index>* pairs, Pair<Index>* spare, int64_t count, int bits) {
  const int digit_bits = DigitBits(count, bits);
  const int64_t digits = int64_t{1} << digit_bits;
  for (int shift = 0; count > 1 && shift < bits; shift += digit_bits, std::swap(pairs, spare)) {
    const auto digit_of = [=](int64_t at) { return (pairs[at].row >> shift) & (digits - 1); };
    int64_t next[1 << kMostDigitBits];
    std::fill_n(next, digits, 0);
    CountKeys(0, count, digit_of, next);
    std::exclusive_scan(next, next + digits, next, int64_t{0});
    PlaceKeys(0, count, digit_of, next, [=](int64_t at, int64_t to) { spare[to] = pairs[at]; });
  }
  return pairs;
}

template <class Index>
Groups RunsOfEqual(const Index* numbers, int64_t count, Host& host) {
  const auto to_bits = FindIndexKernels().to_bits;
  const uint64_t* starts = Tabulate<uint64_t>(
      host, WordsFor(count),
      [=](int64_t word) {
        const int64_t first = word * kWordBits;
        bool is_start[kWordBits];
        if (first > 0 && first + kWordBits <= count) {  // this loop gets vectors
          for (int k = 0; k < kWordBits; ++k)
            is_start[k] = numbers[first + k] != numbers[first + k - 1];
        } else {
          for (int64_t at = first; at < first + kWordBits; ++at) {
            is_start[at - first] =
                at == 0 || at == count || (at < count && numbers[at] != numbers[at - 1]);
          }
        }
        uint64_t bits;
        to_bits(is_start, kWordBits, &bits);
        return bits;
      },
      kWordBits);
  return Ranks(host, starts, count).Intervals(host);
}

template <class Index>
Readers ReadersOfRuns(const Index* rows, const Index* values, int64_t entries, Host& host) {
  const Groups runs = RunsOfEqual(rows, entries, host);
  const auto row_of = [=](int64_t run) { return rows[runs.given[run]]; };
  return {Tabulate<int64_t>(host, runs.count, row_of), {runs, {values, sizeof(Index) == 8}}};
}

// Only the pass that makes the buckets leaves a core's own caches.
template <class Index>
void SortInBuckets(Indices rows, Indices values, int64_t entries, int64_t table, Index* sorted_rows,
                   Index* sorted_values, Host& host) {
  const Host::Scope scope(host);
  const int low_bits = Greatest(64 - __builtin_clzll(table | 1) - kBucketBits, 0);
  auto* pairs = host.New<Pair<Index>>(entries);
  const Groups buckets = rows.Visit([&](const auto* keys) {
    const auto bucket_of = [=](int64_t at) { return keys[at] >> low_bits; };
    const auto place = [=](int64_t at, int64_t to) {
      Prefetch(pairs + to, 8 * sizeof *pairs);
      pairs[to] = {static_cast<Index>(keys[at]), static_cast<Index>(values.Map(at))};
    };
    return PlaceByKey(host, entries, (table >> low_bits) + 1, bucket_of, place);
  });
  const bool needs_spare = buckets.lengths.longest > kBucketOnStack;
  auto* spare = needs_spare ? host.New<Pair<Index>>(entries) : nullptr;
  ParallelFor(host, buckets.count, 8 * entries / buckets.count, [&](int64_t bucket, int64_t end) {
    for (Pair<Index> room[kBucketOnStack]; bucket < end; ++bucket) {
      const Span own = buckets[bucket];
      const auto* sorted =
          SortBucket(pairs + own.start, own.size() > kBucketOnStack ? spare + own.start : room,
                     own.size(), low_bits);
      for (int64_t at = own.start; at < own.end; ++at, ++sorted) {
        sorted_rows[at] = sorted->row;
        sorted_values[at] = sorted->value;
      }
    }
  });
}

template <class Index>
Readers TransposeInBuckets(Indices rows, Indices values, int64_t entries, int64_t table,
                           Host& host) {
  Index *sorted_rows = host.New<Index>(entries), *sorted_values = host.New<Index>(entries);
  SortInBuckets(rows, values, entries, table, sorted_rows, sorted_values, host);
  return ReadersOfRuns(sorted_rows, sorted_values, entries, host);
}

}  // namespace

Readers Transpose(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                  Host& host) {
  if (ShouldSortAtOnce(entries, table))
    return SortAtOnce(rows, values, entries, table, bound, host);
  return Greatest(table, bound) > tuning.greatest_32_bit_index
             ? TransposeInBuckets<int64_t>(rows, values, entries, table, host)
             : TransposeInBuckets<int32_t>(rows, values, entries, table, host);
}

Readers TransposeAll(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                     Host& host) {
  const IndexArray sorted(host, entries, bound);
  const Groups all = PlaceAtOnce(rows, entries, table, host, [=](int64_t at, int64_t to) {
    sorted.Fetch(to);
    sorted.Set(to, values.Map(at));
  });
  return {nullptr, {all, sorted}};
}

std::optional<Readers> TransposeSorted(const int32_t* rows, const int32_t* values, int64_t entries,
                                       int64_t table, Host& host) {
  const Readers readers = ReadersOfRuns(rows, values, entries, host);
  const int64_t *first = readers.rows, *end = first + readers.lists.groups.count;
  if (first < end && (*first < 0 || end[-1] >= table || !std::is_sorted(first, end))) {
    return std::nullopt;
  }
  return readers;
}

void SortByKey(Indices keys, int64_t count, int64_t bound, int32_t* sorted, int32_t* order,
               Host& host) {
  if (!ShouldSortAtOnce(count, bound))
    return SortInBuckets(keys, {}, count, bound, sorted, order, host);
  const Groups runs = PlaceAtOnce(keys, count, bound, host, [=](int64_t at, int64_t to) {
    Prefetch(order + to, 0);
    order[to] = at;
  });
  ParallelFor(host, bound, 4 + count / bound, [=](int64_t key, int64_t end) {
    // Whole blocks take no branch on the length of a short run. The next run overwrites the rest.
    constexpr int64_t kBlock = 32;
    for (const int64_t limit = runs.ends[end - 1]; key < end; ++key) {
      int64_t at = runs.starts[key];
      for (; at < runs.ends[key] && at + kBlock <= limit; at += kBlock)
        std::fill_n(sorted + at, kBlock, key);
      if (at < runs.ends[key]) std::fill(sorted + at, sorted + runs.ends[key], key);
    }
  });
}

}  // namespace tps::cpu
