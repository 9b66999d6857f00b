// Every grouping, mask and gather, lowered to one form: each group is a span of slots.
//
// Slots are the positions, reordered so that each group's unmasked rows are neighbours, in their
// own order. So no later kernel knows the grouping, the batch or the mask.

#ifndef TPS_CUDA_LAYOUT_H_
#define TPS_CUDA_LAYOUT_H_

#include <cstdint>

#include "cc/core/problem.h"
#include "cc/core/span.h"
#include "cc/cuda/runtime.h"

namespace tps::cuda {

// The span of a group that has a bad bound or gather index.
TPS_INLINE Span NoSpan() { return {1, 0}; }

// A table of indices. Null stands for 0, 1, 2 and so on.
struct Lookup {
  __device__ int64_t operator[](int64_t at) const { return table ? table[at] : at; }

  const int64_t* table = nullptr;
};

// What kernels find out about the indices. It stays on the device, where later kernels act on it,
// and is the one thing that the host reads back.
struct Survey {
  int64_t faulty;
  int64_t bad_gather;  // the positions from the first bad gather index to the last position
  int64_t unsorted_ids;
  int64_t longest;     // no group is longer
  int64_t overlap;     // the same where groups overlap, and 0 where they do not
  int64_t table_rows;  // how many rows of a gathered x some group holds
};

struct Layout {
  Span* spans;  // for each group of each slice
  int64_t groups, slots;
  Lookup positions;  // each slot's, a permutation
  Lookup sources;    // each slot's row of x
  bool* spoiled;     // for each example, whether it has a bad index
  Survey* survey;
  Survey known;  // the upper bounds that the host has
};

Layout Lower(const Problem& problem, Device& device);

// Ends a call. If the device can raise, it later throws for a bad index, with `fault` as the
// message unless that is empty, and else hands the survey to any `next`.
void Settle(const Problem& problem, const Layout& layout, const std::string& fault, Device& device,
            std::function<void(const Survey&)> next = nullptr);

}  // namespace tps::cuda

#endif  // TPS_CUDA_LAYOUT_H_
