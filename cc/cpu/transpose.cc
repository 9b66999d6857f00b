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
  Index key, value;
};

struct Triple {
  int32_t key, value, position;
};

// By the low bits of their keys. Returns which of the two arrays then has them.
template <class Item>
const Item* SortBucket(Item* items, Item* spare, int64_t count, int bits) {
  const int digit_bits = DigitBits(count, bits);
  const int64_t digits = int64_t{1} << digit_bits;
  for (int shift = 0; count > 1 && shift < bits; shift += digit_bits, std::swap(items, spare)) {
    const auto digit_of = [=](int64_t at) { return (items[at].key >> shift) & (digits - 1); };
    int64_t next[1 << kMostDigitBits];
    std::fill_n(next, digits, 0);
    CountKeys(0, count, digit_of, next);
    std::exclusive_scan(next, next + digits, next, int64_t{0});
    PlaceKeys(0, count, digit_of, next, [=](int64_t at, int64_t to) { spare[to] = items[at]; });
  }
  return items;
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

// Sorts item_of(key, at), and calls write(its place, item). Only the pass that makes the buckets
// leaves a core's own caches.
template <class ItemOf, class Write>
void SortInBuckets(Indices keys, int64_t count, int64_t bound, Host& host, ItemOf item_of,
                   Write write) {
  using Item = decltype(item_of(0, 0));
  const Host::Scope scope(host);
  const int low_bits = Greatest(BitWidth(bound | 1) - kBucketBits, 0);
  Item* items = host.New<Item>(count);
  const Groups buckets = keys.Visit([&](const auto* numbers) {
    const auto bucket_of = [=](int64_t at) { return numbers[at] >> low_bits; };
    const auto place = [=](int64_t at, int64_t to) {
      Prefetch(items + to, 8 * sizeof *items);
      items[to] = item_of(numbers[at], at);
    };
    return PlaceByKey(host, count, (bound >> low_bits) + 1, bucket_of, place);
  });
  // A worker's own spare stays in its caches. After a skew, one for each bucket takes less room.
  const int workers = WorkersFor(host, 8.0 * count);
  const int64_t each = buckets.lengths.longest + kSlack;
  const bool is_by_worker = each <= count / workers;
  Item* spares = host.New<Item>(is_by_worker ? workers * each : count);
  const auto sort = [&](int64_t bucket, int64_t end, int worker) {
    for (; bucket < end; ++bucket) {
      const Span own = buckets[bucket];
      Item* spare = spares + (is_by_worker ? worker * each : own.start);
      const Item* sorted = SortBucket(items + own.start, spare, own.size(), low_bits);
      for (int64_t at = own.start; at < own.end; ++at) write(at, *sorted++);
    }
  };
  Share(host, workers, buckets.count, sort, 8.0 * count);
}

template <class Index>
Readers TransposeInBuckets(Indices rows, Indices values, int64_t entries, int64_t table,
                           Host& host) {
  Index *sorted_rows = host.New<Index>(entries), *sorted_values = host.New<Index>(entries);
  SortInBuckets(
      rows, entries, table, host,
      [=](Index row, int64_t at) { return Pair<Index>{row, static_cast<Index>(values.Map(at))}; },
      [=](int64_t at, Pair<Index> pair) {
        sorted_rows[at] = pair.key;
        sorted_values[at] = pair.value;
      });
  return ReadersOfRuns(sorted_rows, sorted_values, entries, host);
}

// Writes each key as often as its run is long.
void RepeatKeys(const Groups& runs, int32_t* keys, Host& host) {
  const int64_t each = 4 + runs.lengths.total / runs.count;
  ParallelFor(host, runs.count, each, [=](int64_t key, int64_t end) {
    // Whole blocks take no branch on the length of a short run. The next run overwrites the rest.
    constexpr int64_t kBlock = 32;
    for (const int64_t limit = runs.ends[end - 1]; key < end; ++key) {
      int64_t at = runs.starts[key];
      for (; at < runs.ends[key] && at + kBlock <= limit; at += kBlock)
        std::fill_n(keys + at, kBlock, key);
      if (at < runs.ends[key]) std::fill(keys + at, keys + runs.ends[key], key);
    }
  });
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

void SortByKey(Indices keys, Indices values, Indices positions, int64_t count, int64_t bound,
               Sorted out, Host& host) {
  if (ShouldCarryValues(count, bound)) {
    const auto triple_of = [=](int32_t key, int64_t at) {
      return Triple{key, static_cast<int32_t>(values[at]), static_cast<int32_t>(positions.Map(at))};
    };
    return SortInBuckets(keys, count, bound, host, triple_of, [=](int64_t at, Triple triple) {
      out.keys[at] = triple.key;
      out.values[at] = triple.value;
      out.positions[at] = triple.position;
    });
  }
  int32_t* order = out.positions;
  const Groups runs = PlaceAtOnce(keys, count, bound, host, [=](int64_t at, int64_t to) {
    Prefetch(order + to, 0);
    order[to] = at;
  });
  RepeatKeys(runs, out.keys, host);
  values.Visit([&](const auto* numbers) {
    ParallelFor(host, count, 4, [=](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) out.values[at] = numbers[order[at]];
      for (int64_t at = begin; positions && at < end; ++at) order[at] = positions[order[at]];
    });
  });
}

}  // namespace tps::cpu
