// The slots of a pyramid that make up ranges, found for a vector of ranges at a time.

#ifndef TPS_CPU_KERNELS_PARTS_H_
#define TPS_CPU_KERNELS_PARTS_H_

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/shuffles.h"

namespace tps::cpu {
namespace {

struct Parts {
  static constexpr int64_t kMost = kWordBits;

  // For up to kMost ranges.
  __attribute__((noinline)) Parts(const Pyramid& shape, Bounds ranges) {
    using Longs = Vector<int64_t>;
    const Pyramid pyramid = shape;
    const int64_t origin = pyramid.entries().start, size = pyramid.entries().size();
    for (int64_t at = 0; at < ranges.count; at += kLanes<Longs>) {
      const Longs start = LoadAtMost<Longs>(ranges.starts + at, ranges.count - at) - origin;
      const Longs end = LoadAtMost<Longs>(ranges.ends + at, ranges.count - at) - origin;
      const Longs first = start > 0 ? start : Longs{},
                  last = (end < size ? end : Longs{} + size) - 1;
      const Longs from = (first >> pyramid.block_bits()) + 1,
                  to = (last >> pyramid.block_bits()) - 1;
      const auto crosses = from <= to + 1;
      const Longs height = HighestBit((from ^ to) | 1);
      const Longs level = height < pyramid.levels() ? height : Longs{} + pyramid.levels();
      Store(crosses ? pyramid.OfSuffix(first) : Longs{}, heads + at);
      Store(from <= to ? pyramid.OfBlock(level, Pyramid::kSuffix, from) : Longs{}, lefts + at);
      Store(from < to ? pyramid.OfBlock(level, Pyramid::kPrefix, to) : Longs{}, rights + at);
      Store(crosses ? pyramid.OfPrefix(last) : Longs{}, tails + at);
      within_blocks |= (BitsOf(first <= last) & ~BitsOf(crosses)) << at;
    }
  }

  // Each is kNoSlot where a range has no such part.
  int64_t heads[kMost], lefts[kMost], rights[kMost], tails[kMost];
  // A bit for each range that has entries but no parts.
  uint64_t within_blocks = 0;

 private:
  // By the exponent of a float64.
  static TPS_INLINE Vector<int64_t> HighestBit(Vector<int64_t> numbers) {
    return BitCast<Vector<int64_t>>(BitCast<Vector<uint64_t>>(ToDoubles(numbers)) >> 52) - 1023;
  }
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PARTS_H_
