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

// Replaces each number with the total up to and including it.
void Accumulate(Device& device, int64_t* numbers, int64_t count);

// For each `at` in [0, count], the total of the terms before it.
template <class Term>
const int64_t* TotalsBefore(Device& device, int64_t count, Term term) {
  int64_t* totals = Allocate<int64_t>(device, count + 1);
  ForEach(device, count + 1,
          [=] __device__(int64_t at) { totals[at] = at == 0 ? 0 : term(at - 1); });
  Accumulate(device, totals, count + 1);
  return totals;
}

// The same for lengths that share `rows` rows. A length that cannot fit counts as rows + 1, which
// shows in every later total and cannot overflow.
const int64_t* TotalsOfLengths(Device& device, Indices lengths, int64_t count, int64_t rows);

// A key for each of the items [0, count). A key shares a word with its item, so that one sort of 8
// bytes per item serves every size.
struct KeyedItems {
  __device__ void Set(int64_t item, int64_t key) const {
    words[item] = static_cast<uint64_t>(key) << item_bits | item;
  }
  __device__ int64_t Key(int64_t rank) const { return words[rank] >> item_bits; }
  __device__ int64_t Item(int64_t rank) const {
    return words[rank] & ((uint64_t{1} << item_bits) - 1);
  }

  // Once sorted: the ranks of the items whose keys lie in `keys`.
  __device__ Span RanksOf(Span keys) const {
    const auto first = [&](int64_t key) {
      return FirstToFail({0, count}, [&](int64_t rank) { return Key(rank) < key; });
    };
    return {first(keys.start), first(keys.end)};
  }

  uint64_t* words;
  int64_t count;
  int item_bits, key_bits;
};

KeyedItems AllocateKeyedItems(Device& device, int64_t count, int64_t greatest_key);

// Sorts by key. Items with equal keys keep their order.
void Sort(Device& device, KeyedItems& items);

// The number of bits up to and including the highest that is set.
inline int BitWidth(int64_t number) { return number <= 0 ? 0 : 64 - __builtin_clzll(number); }

}  // namespace tps::cuda

#endif  // TPS_CUDA_PRIMITIVES_H_
