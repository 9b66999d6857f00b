#include "cc/cpu/transpose.h"

#include <numeric>

#include "cc/cpu/bits.h"

namespace tps::cpu {
namespace {

// One pass, whose counts tell which rows are read.
Readers SortAtOnce(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                   Host& host) {
  const IndexArray sorted(host, entries, bound);
  const Groups all = rows.Visit([&](const auto* keys) {
    const auto count = [=](int64_t at, int64_t end, int64_t* counts) {
      for (; at < end; ++at) ++counts[keys[at]];
    };
    return CountingSort(host, entries, table, count, [=](int64_t at, int64_t end, int64_t* next) {
      for (; at < end; ++at) {
        const int64_t to = next[keys[at]]++;
        sorted.Fetch(to);
        sorted.Set(to, values.Map(at));
      }
    });
  });
  int64_t* used = host.New<int64_t>(table + 1);
  int64_t count = 0;
  for (int64_t row = 0; row < table; ++row) {
    used[count] = row;
    count += all[row].size() > 0;
  }
  used[count] = table;
  return {used,
          {FromSplitsOf(host, count, [=](int64_t at) { return all.starts[used[at]]; }), sorted}};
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
    const auto digit_of = [=](Pair<Index> pair) { return (pair.row >> shift) & (digits - 1); };
    int64_t next[1 << kMostDigitBits];
    std::fill_n(next, digits, 0);
    for (int64_t at = 0; at < count; ++at) ++next[digit_of(pairs[at])];
    std::exclusive_scan(next, next + digits, next, int64_t{0});
    for (int64_t at = 0; at < count; ++at) spare[next[digit_of(pairs[at])]++] = pairs[at];
  }
  return pairs;
}

template <class Index>
Groups RunsOfEqual(const Index* numbers, int64_t count, Host& host) {
  const uint64_t* starts = Tabulate<uint64_t>(
      host, WordsFor(count),
      [=](int64_t word) {
        const int64_t first = word * kWordBits;
        uint64_t bits = word == 0;
        if (word == count / kWordBits) bits |= BitsBelow(count) + 1;
        for (int64_t at = Greatest<int64_t>(first, 1); at < Least(first + kWordBits, count); ++at) {
          bits |= uint64_t{numbers[at] != numbers[at - 1]} << (at - first);
        }
        return bits;
      },
      kWordBits);
  return Ranks(host, starts, count).Intervals(host);
}

// Only the pass that makes the buckets leaves a core's own caches.
template <class Index>
Readers SortInBuckets(Indices rows, Indices values, int64_t entries, int64_t table, Host& host) {
  constexpr int64_t kOnStack = 2048;
  Index *sorted_rows = host.New<Index>(entries), *sorted_values = host.New<Index>(entries);
  {
    const Host::Scope scope(host);
    const int low_bits = Greatest(64 - __builtin_clzll(table | 1) - kBucketBits, 0);
    auto* pairs = host.New<Pair<Index>>(entries);
    const auto count = [=](int64_t at, int64_t end, int64_t* counts) {
      for (; at < end; ++at) ++counts[rows[at] >> low_bits];
    };
    const auto place = [=](int64_t at, int64_t end, int64_t* next) {
      for (; at < end; ++at) {
        const int64_t to = next[rows[at] >> low_bits]++;
        __builtin_prefetch(pairs + Least(to + 8, entries));
        pairs[to] = {static_cast<Index>(rows[at]), static_cast<Index>(values.Map(at))};
      }
    };
    const Groups buckets = CountingSort(host, entries, (table >> low_bits) + 1, count, place);
    auto* spare = buckets.lengths.longest > kOnStack ? host.New<Pair<Index>>(entries) : nullptr;
    ParallelFor(host, buckets.count, 8 * entries / buckets.count, [&](int64_t bucket, int64_t end) {
      for (Pair<Index> room[kOnStack]; bucket < end; ++bucket) {
        const Span own = buckets[bucket];
        const auto* sorted =
            SortBucket(pairs + own.start, own.size() > kOnStack ? spare + own.start : room,
                       own.size(), low_bits);
        for (int64_t at = own.start; at < own.end; ++at, ++sorted) {
          sorted_rows[at] = sorted->row;
          sorted_values[at] = sorted->value;
        }
      }
    });
  }
  const Groups runs = RunsOfEqual(sorted_rows, entries, host);
  const auto row_of = [=](int64_t run) { return sorted_rows[runs.given[run]]; };
  return {Tabulate<int64_t>(host, runs.count, row_of), {runs, {sorted_values, sizeof(Index) == 8}}};
}

}  // namespace

Readers Transpose(Indices rows, Indices values, int64_t entries, int64_t table, int64_t bound,
                  Host& host) {
  if (ShouldSortAtOnce(entries, table))
    return SortAtOnce(rows, values, entries, table, bound, host);
  return Greatest(table, bound) > tuning.greatest_32_bit_index
             ? SortInBuckets<int64_t>(rows, values, entries, table, host)
             : SortInBuckets<int32_t>(rows, values, entries, table, host);
}

}  // namespace tps::cpu
