// A wavelet matrix: the order statistics of any span of an array of codes, in one step for each bit
// of a code, however long the span is.
//
// The top level holds each code's highest bit. Below it the codes are rearranged, those with a 0
// before those with a 1 and otherwise in order, and the next level holds their next bit. So the
// codes of a span that share their high bits are a span again on every level.

#ifndef TPS_CUDA_ORDER_WAVELET_H_
#define TPS_CUDA_ORDER_WAVELET_H_

#include <cstdint>

#include "cc/cuda/order/bits.h"

namespace tps::cuda {

// A slice has at most kMostRanks rows.
using Code = uint32_t;

struct Wavelet {
  TPS_INLINE Bits Level(int bit) const {
    return {all.words + bit * WordsFor(count), all.totals + bit * WordsFor(count)};
  }

  // Where the codes of a span lie on the level below, by their bit on this one.
  struct Halves {
    Span zeros, ones;
  };

  __device__ Halves Split(int bit, Span span) const {
    const Bits level = Level(bit);
    const Span ones = {level.OnesBefore(span.start), level.OnesBefore(span.end)};
    const int64_t zeros = count - level.OnesBefore(count);
    return {{span.start - ones.start, span.end - ones.end}, {zeros + ones.start, zeros + ones.end}};
  }

  // The code that `rank` others of the span come before.
  __device__ int64_t CodeAt(Span span, int64_t rank) const {
    int64_t code = 0;
#pragma unroll 1
    for (int bit = levels - 1; bit >= 0; --bit) {
      const Halves halves = Split(bit, span);
      const bool is_one = rank >= halves.zeros.size();
      if (is_one) rank -= halves.zeros.size();
      span = is_one ? halves.ones : halves.zeros;
      code = 2 * code + is_one;
    }
    return code;
  }

  // How many codes of the span are less than `code`, which is no more than the greatest.
  __device__ int64_t CountBelow(Span span, int64_t code) const {
    int64_t below = 0;
#pragma unroll 1
    for (int bit = levels - 1; bit >= 0; --bit) {
      const Halves halves = Split(bit, span);
      const bool is_one = code >> bit & 1;
      if (is_one) below += halves.zeros.size();
      span = is_one ? halves.ones : halves.zeros;
    }
    return below;
  }

  Bits all;  // one level after another, from that of the lowest bit
  int64_t count;
  int levels;
};

// Uses up `codes` and `spare`, which each have room for `count`.
Wavelet BuildWavelet(Device& device, Code* codes, Code* spare, int64_t count, int64_t greatest);

}  // namespace tps::cuda

#endif  // TPS_CUDA_ORDER_WAVELET_H_
