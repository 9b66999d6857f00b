// Scans, sorts and searches over integers, which are exact in any order.

#ifndef TPS_CUDA_PRIMITIVES_H_
#define TPS_CUDA_PRIMITIVES_H_

#include <cstdint>

#include "cc/core/span.h"
#include "cc/cuda/runtime.h"

namespace tps::cuda {

// The first index in `span` that fails `test`. Those that pass must come first.
template <class Test>
__device__ int64_t FirstToFail(Span span, Test test) {
  while (span.start < span.end) {
    const int64_t middle = span.start + span.size() / 2;
    if (test(middle)) {
      span.start = middle + 1;
    } else {
      span.end = middle;
    }
  }
  return span.start;
}

// For each `at` in [0, count], the total of the lengths before it. They share `rows` rows. A length
// that cannot fit counts as rows + 1, which shows in every later total and cannot overflow.
const int64_t* TotalsOfLengths(Device& device, Indices lengths, int64_t count, int64_t rows);

// A key for each of the items [0, count). A key shares a word with its item, so that one sort of 8
// bytes per item serves every size.
struct KeyedItems {
  __device__ void Set(int64_t item, int64_t key) const { words[item] = Word(item, key); }
  TPS_INLINE int64_t Key(int64_t rank) const { return words[rank] >> item_bits; }
  TPS_INLINE int64_t Item(int64_t rank) const {
    return words[rank] & ((uint64_t{1} << item_bits) - 1);
  }

  // Once sorted: the first rank whose key is no less.
  __device__ int64_t FirstWith(int64_t key) const {
    return FirstToFail({0, count}, [&](int64_t rank) { return Key(rank) < key; });
  }

  // Once sorted: the rank of an item that has this key.
  __device__ int64_t RankOf(int64_t item, int64_t key) const {
    return FirstToFail({0, count}, [&](int64_t rank) { return words[rank] < Word(item, key); });
  }

  __device__ uint64_t Word(int64_t item, int64_t key) const {
    return static_cast<uint64_t>(key) << item_bits | item;
  }

  uint64_t* words;
  int64_t count;
  int item_bits, key_bits;
};

KeyedItems AllocateKeyedItems(Device& device, int64_t count, int64_t greatest_key);

struct CubScratch {
  void* data = nullptr;
  size_t bytes = 0;
};

// The memory that several sorts of the same items share. The first allocates it.
struct SortScratch {
  uint64_t* words = nullptr;
  CubScratch of_cub;
};

// Sorts by key. Items with equal keys keep their order.
void Sort(Device& device, KeyedItems& items, SortScratch& shared);

inline void Sort(Device& device, KeyedItems& items) {
  SortScratch own;
  Sort(device, items, own);
}

// For each rank in [0, count] of sorted items, how many distinct keys below `limit` come before it.
const int64_t* DistinctKeysBefore(Device& device, const KeyedItems& items, int64_t limit);

// Writes for each of `count` words how many bits are set in those before it.
void CountOnesBefore(Device& device, const uint32_t* words, int64_t count, int64_t* totals,
                     CubScratch& scratch);

// The sort keeps 1 KiB for each tile of over 2,000 items and 16 KiB of bins for each 2^28, and the
// scan far less.
inline size_t MostScratchOfCub(int64_t items) { return items + (32 << 10); }

// For each rank in [0, count] of sorted items, how many even items come before it.
const int64_t* EvenItemsBefore(Device& device, const KeyedItems& items);

// The number of bits up to and including the highest that is set.
inline int BitWidth(int64_t number) { return number <= 0 ? 0 : 64 - __builtin_clzll(number); }

}  // namespace tps::cuda

#endif  // TPS_CUDA_PRIMITIVES_H_
