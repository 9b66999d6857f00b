// Arrays of indices that the drivers make, and the sort that puts them into lists.

#ifndef TPS_CPU_LISTS_H_
#define TPS_CPU_LISTS_H_

#include "cc/cpu/groups.h"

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

  operator Indices() const { return {data_, is_64_bit_}; }

 private:
  bool is_64_bit_;
  void* data_;
};

// value_of(0), value_of(1), ..., which are below `bound`.
template <class ValueOf>
Indices TabulateIndices(Host& host, int64_t count, int64_t bound, ValueOf value_of) {
  const IndexArray values(host, count, bound);
  ParallelFor(host, count, 4, [=](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) values.Set(at, value_of(at));
  });
  return values;
}

// List k holds values[groups[k].start] up to values[groups[k].end].
struct Lists {
  int64_t size() const { return static_cast<int64_t>(groups.lengths.total); }

  Groups groups;
  Indices values;
};

// A stable counting sort of values below `bound`. emit(begin, end, put) calls put(key, value) about
// `puts_each` times for each of the items [begin, end), and in the same way whenever it is asked.
template <class Emit>
Lists SortIntoLists(Host& host, int64_t items, int64_t keys, int64_t bound, Emit emit,
                    int64_t puts_each = 1) {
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
  const IndexArray values(host, groups.starts[keys], bound);
  ForEachShard(host, shards, items, [=](int shard, int64_t begin, int64_t end) {
    int64_t* next = cursors + shard * keys;
    emit(begin, end, [=](int64_t key, int64_t value) { values.Set(next[key]++, value); });
  });
  return {groups, values};
}

}  // namespace tps::cpu

#endif  // TPS_CPU_LISTS_H_
