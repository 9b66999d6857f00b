// The border to the kernel of head_attention.h.

#ifndef TPS_CPU_KERNELS_ATTENTION_H_
#define TPS_CPU_KERNELS_ATTENTION_H_

#include "cc/cpu/kernels.h"

namespace tps::cpu {

inline constexpr int64_t kMostAttendingHeads = 32;

// The arrays of all groups. All but the upstream hold accumulators.
struct Attending {
  const void* upstream;
  void* factors;    // [groups, width]: the upstream over the sum of the head's exponentials
  void* levels;     // [groups, heads]
  void* of_logits;  // [entries, heads], or none
};

// For consecutive groups of at most kChunk² entries, from group `first` on. The source's weights
// have no lookup.
using AttentionKernel = void (*)(const Source&, Bounds, int64_t first, const Attending&);

using AttentionKernelOf = AttentionKernel(DType);

// Of the target in use.
AttentionKernelOf FindAttentionKernel;

}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_ATTENTION_H_
