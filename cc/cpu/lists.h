// Arrays of indices that the drivers make, and the sort that puts them into lists.

#ifndef TPS_CPU_LISTS_H_
#define TPS_CPU_LISTS_H_

#include <utility>

#include "cc/cpu/batches.h"
#include "cc/cpu/kernels/prefetch.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {

// It has 32-bit numbers where they fit, which halves its traffic.
class IndexArray {
 public:
  // For `count` numbers below `bound`.
  IndexArray(Host& host, int64_t count, int64_t bound)
      : is_64_bit_(bound > tuning.greatest_32_bit_index),
        data_(host.New<int32_t>(count << is_64_bit_)) {}

  void Set(int64_t at, int64_t value) const {
    if (is_64_bit_) {
      static_cast<int64_t*>(data_)[at] = value;
    } else {
      static_cast<int32_t*>(data_)[at] = value;
    }
  }

  // Stores that miss the cache wait for each other, and fetches do not. `at` may be past the end.
  void Fetch(int64_t at) const { Prefetch(data_, sizeof(int32_t) * at << is_64_bit_); }

  operator Indices() const { return {data_, is_64_bit_}; }

 private:
  bool is_64_bit_;
  void* data_;
};

// List k holds values[groups[k].start] up to values[groups[k].end].
struct Lists {
  int64_t size() const { return static_cast<int64_t>(groups.lengths.total); }

  Groups groups;
  Indices values;
};

// The two passes of a counting sort over the items [begin, end). The second calls place(item, to).
template <class KeyOf, class Count>
void CountKeys(int64_t begin, int64_t end, KeyOf key_of, Count* counts) {
  InBatches(begin, end, key_of, [=](int64_t, int64_t key) { ++counts[key]; });
}

template <class KeyOf, class Count, class Place>
void PlaceKeys(int64_t begin, int64_t end, KeyOf key_of, Count* next, Place place) {
  InBatches(begin, end, key_of, [=](int64_t, int64_t key) { return next[key]++; }, place);
}

// A stable counting sort, which returns the places of each key. For the items [begin, end),
// count(begin, end, counts) adds 1 to counts[key] for each that has a key, and then
// place(begin, end, next) stores each of those at next[key]++.
template <class Count, class Place>
Groups CountingSort(Host& host, int64_t items, int64_t keys, Count count, Place place) {
  const int shards = ShardsOfSort(items, keys, WorkersFor(host, 8.0 * items));
  int64_t* cursors = host.New<int64_t>(CheckedProduct(shards, keys));
  ForEachShard(host, shards, items, [=](int shard, int64_t begin, int64_t end) {
    std::fill_n(cursors + shard * keys, keys, 0);
    count(begin, end, cursors + shard * keys);
  });
  const Groups groups = FromLengths(host, keys, [=](int64_t key) {
    int64_t total = 0;
    for (int shard = 0; shard < shards; ++shard) total += cursors[shard * keys + key];
    return total;
  });
  ParallelFor(host, keys, 2 * shards, [=](int64_t begin, int64_t end) {
    for (int64_t key = begin; key < end; ++key) {
      int64_t next = groups.starts[key];
      for (int shard = 0; shard < shards; ++shard) {
        next += std::exchange(cursors[shard * keys + key], next);
      }
    }
  });
  ForEachShard(host, shards, items, [=](int shard, int64_t begin, int64_t end) {
    place(begin, end, cursors + shard * keys);
  });
  return groups;
}

// The same where each item has a key. Calls place(item, its place in the order).
template <class KeyOf, class Place>
Groups PlaceByKey(Host& host, int64_t items, int64_t keys, KeyOf key_of, Place place) {
  return CountingSort(
      host, items, keys,
      [=](int64_t at, int64_t end, int64_t* counts) { CountKeys(at, end, key_of, counts); },
      [=](int64_t at, int64_t end, int64_t* next) { PlaceKeys(at, end, key_of, next, place); });
}

}  // namespace tps::cpu

#endif  // TPS_CPU_LISTS_H_
