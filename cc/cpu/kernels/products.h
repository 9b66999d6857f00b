// The gradient of a product, with no division.

#ifndef TPS_CPU_KERNELS_PRODUCTS_H_
#define TPS_CPU_KERNELS_PRODUCTS_H_

#include "cc/cpu/kernels/delivery.h"

namespace tps::cpu {
namespace {

// The product of the rows before, times the product of the rows after and the upstream gradient.
// Of the first kind only one is kept for each chunk, and the others are worked out again.
template <class T, class V>
void ProductGradient(const Source& source, Bounds groups, const void* upstream, void* checkpoints,
                     const Sink& sink) {
  const int64_t width = source.width;
  LaneOf<V>* const kept = static_cast<LaneOf<V>*>(checkpoints);
  for (int64_t group = 0; group < groups.count; ++group) {
    const int64_t start = groups.starts[group], end = groups.ends[group];
    const int64_t chunks = CeilDivide(end - start, kChunk);
    for (int64_t column = 0; column < width; column += kLanes<V>) {
      const int64_t room = Least<int64_t>(width - column, kLanes<V>);
      const auto value = [&](int64_t entry) __attribute__((always_inline)) {
        const int64_t row = source.lookup.Map(entry);
        return LoadAtMost<V>(static_cast<const T*>(source.data) + row * width + column, room);
      };
      V product = Splat<V>(1);
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        for (int64_t at = 0; at < kChunk; ++at) product *= value(start + (chunk - 1) * kChunk + at);
        StoreAtMost(product, kept + (chunk - 1) * room, room);
      }
      const V scale = LoadAtMost<V>(static_cast<const T*>(upstream) + group * width + column, room);
      V before[kChunk], after = Splat<V>(1);
      for (int64_t chunk = chunks; chunk-- > 0;) {
        const int64_t first = start + chunk * kChunk, count = Least(kChunk, end - first);
        product = chunk == 0 ? Splat<V>(1) : LoadAtMost<V>(kept + (chunk - 1) * room, room);
        for (int64_t at = 0; at < count; ++at) {
          before[at] = product;
          product *= value(first + at);
        }
        for (int64_t at = count; at-- > 0;) {
          const int64_t row = sink.lookup.Map(first + at);
          Put<T>(before[at] * after * scale, sink, row * width + column, room);
          after *= value(first + at);
        }
      }
    }
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PRODUCTS_H_
