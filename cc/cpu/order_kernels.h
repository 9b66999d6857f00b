// The vector kernels of order statistics. They see keys, and so serve every dtype.

#ifndef TPS_CPU_ORDER_KERNELS_H_
#define TPS_CPU_ORDER_KERNELS_H_

#include <cstdint>

#include "cc/core/selection.h"

namespace tps::cpu {

// The kernels may read so many keys past the last, and write as many.
inline constexpr int64_t kSpareKeys = 256;

// Coarse keys are the leading 32 bits in which some keys differ, in the same order.
struct Coarseness {
  // How many of the low bits are 0 in all of them. It is negative if they have lost any.
  int spare_bits;
  bool ends_in_nan;  // whether the greatest key is a NaN's
  uint32_t greatest;
};

// Some entries in order. A sorting network leaves them down the lanes of its vectors.
struct SortedEntries {
  TPS_INLINE uint32_t operator[](int64_t rank) const {
    const int64_t vector = rank & ((1 << vector_bits) - 1);
    return first + (words[(vector << lane_bits) + (rank >> vector_bits)] & mask);
  }

  const uint32_t* words;
  uint32_t first = 0, mask = ~0u;
  int vector_bits = 0, lane_bits = 0;
};

struct OrderKernels {
  // These turn the bits of at least one value into coarse keys. Wide ones leave their exact keys.
  Coarseness (*encode)(const KeyCode<uint32_t>&, int64_t count, uint32_t* bits);
  Coarseness (*encode_wide)(const KeyCode<uint64_t>&, int64_t count, uint64_t* bits,
                            uint32_t* coarse);
  // Sorts up to `most_sorted` coarse keys, whose low bits it replaces by their place. It fills in
  // the layout of `sorted`, and returns whether any two were equal but for those bits.
  bool (*sort)(const uint32_t* coarse, int count, uint32_t* words, SortedEntries& sorted);
  int most_sorted;
};

// kernels/order.cc defines one, in its target's namespace.
using AddKernelsOfOrder = void(OrderKernels&);

// Of the target in use.
const OrderKernels& FindOrderKernels();

}  // namespace tps::cpu

#endif  // TPS_CPU_ORDER_KERNELS_H_
