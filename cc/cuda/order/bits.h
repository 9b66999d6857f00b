// An array of bits that counts the ones before any place in two loads.

#ifndef TPS_CUDA_ORDER_BITS_H_
#define TPS_CUDA_ORDER_BITS_H_

#include <cstdint>

#include "cc/cuda/primitives.h"

namespace tps::cuda {

struct Bits {
  // `at` may be the end.
  __device__ int64_t OnesBefore(int64_t at) const {
    const int64_t word = at >> kWarpBits;
    return totals[word] + __popc(words[word] & ((1u << (at & (kWarpThreads - 1))) - 1));
  }

  __device__ int64_t OnesIn(Span span) const {
    return OnesBefore(span.end) - OnesBefore(span.start);
  }

  uint32_t* words;
  int64_t* totals;  // of the ones before each word
};

// One more than the bits fill, so that the end has a word.
TPS_INLINE int64_t WordsFor(int64_t bits) { return (bits >> kWarpBits) + 1; }

inline Bits AllocateBits(Device& device, int64_t words) {
  return {Allocate<uint32_t>(device, words), Allocate<int64_t>(device, words)};
}

template <class Test>
__global__ void __launch_bounds__(kBlockThreads)
    SetBitsKernel(uint32_t* words, int64_t count, Test test) {
  const int64_t at = ThreadIndex();
  const uint32_t word = __ballot_sync(kWholeWarp, at < count && test(at));
  if (at <= count && at % kWarpThreads == 0) words[at >> kWarpBits] = word;
}

// Sets each bit in [0, count) to test(at).
template <class Test>
void SetBits(Device& device, Bits bits, int64_t count, CubScratch& scratch, Test test) {
  Launch(device, count + 1, SetBitsKernel<Test>, bits.words, count, test);
  CountOnesBefore(device, bits.words, WordsFor(count), bits.totals, scratch);
}

template <class Test>
Bits BitsOf(Device& device, int64_t count, Test test) {
  const Bits bits = AllocateBits(device, WordsFor(count));
  CubScratch scratch;
  SetBits(device, bits, count, scratch, test);
  return bits;
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_ORDER_BITS_H_
