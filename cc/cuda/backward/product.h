// The gradient of prod, without division and in parallel however long the groups are.
//
// A row's gradient is the upstream times the products of its group's rows on either side, which a
// binary tree over the slots gives in a few steps. A range that crosses a node of endpoints.h tells
// it the same of the rows outside the node.

#ifndef TPS_CUDA_BACKWARD_PRODUCT_H_
#define TPS_CUDA_BACKWARD_PRODUCT_H_

#include <cstdint>

#include "cc/cuda/backward/deliver.h"

namespace tps::cuda {

template <class A>
struct Products {
  // Level 0 is the slots. A level has only whole nodes, and at most one unused number after them.
  TPS_INLINE int64_t NodesOn(int level) const { return bounds.slots() >> level; }
  TPS_INLINE int64_t FirstOn(int level) const { return 2 * (bounds.slots() - NodesOn(level)); }

  __device__ A& At(int level, int64_t node, int64_t column) const {
    return data[(FirstOn(level) + node) * width + column];
  }

  __device__ A Of(Span span, int64_t column) const {
    A product = 1;
#pragma unroll 1
    for (int level = 0; span.size() > 0; ++level, span = {span.start / 2, span.end / 2}) {
      if (span.start % 2) product *= At(level, span.start++, column);
      if (span.end % 2) product *= At(level, --span.end, column);
    }
    return product;
  }

  __device__ A Around(Span part, Span whole, int64_t column) const {
    return Of({whole.start, part.start}, column) * Of({part.end, whole.end}, column);
  }

  // What a group tells a part of itself. With a bad index it has no parts.
  __device__ A Told(int64_t group, Span part, int64_t column) const {
    const Span span = bounds[group];
    if (span.size() < 0) return 0;
    return UpstreamAt<1>(upstream, group * width + column).at[0] * Around(part, span, column);
  }

  // The message for FoldCrossings.
  __device__ StatePack<Additive<A, 1>, 1> operator()(int64_t group, int bits, int64_t node,
                                                     int64_t column) const {
    return {{{Told(group, endpoints.PositionsOf(bits, node), column)}}};
  }

  A* data;
  int64_t width;
  Bounds bounds;
  Endpoints endpoints;
  Floats<A> upstream;
};

// Nodes that lie in no group hold junk, and are never read.
template <class A>
void MultiplyNodes(Products<A> products, int levels, Rows rows, Device& device) {
  const int64_t width = rows.width;
  ForEach(device, products.NodesOn(0) * width, [=] __device__(int64_t at) {
    const int64_t slot = at / width;
    const Entry entry = rows.sequence.AtSlot(slot);
    const Floats<A> x = {rows.x, rows.dtype};
    products.data[at] = entry.count > 0 ? x[entry.row * width + (at - slot * width)] : A{1};
  });
  // A thread takes kFanOut nodes, and all that stands on them alone.
  for (int base = 0; base + 1 < levels; base += kFanOutBits) {
    ForEach(device, CeilDivide(products.NodesOn(base), kFanOut) * width,
            [=] __device__(int64_t at) {
              const int64_t top = at / width, column = at - top * width;
              for (int level = base + 1; level < levels && level <= base + kFanOutBits; ++level) {
                const int64_t count = kFanOut >> (level - base);
                const int64_t end = Least((top + 1) * count, products.NodesOn(level));
                for (int64_t node = top * count; node < end; ++node) {
                  products.At(level, node, column) = products.At(level - 1, 2 * node, column) *
                                                     products.At(level - 1, 2 * node + 1, column);
                }
              }
            });
  }
}

template <class A>
void SpreadProduct(Rows rows, const Bounds& bounds, Coverage coverage, Floats<A> upstream,
                   Target<A> target, Device& device) {
  const int64_t width = rows.width;
  const int levels = BitWidth(bounds.rows);
  Products<A> products = {nullptr, width, bounds, coverage.endpoints, upstream};
  products.data = Allocate<A>(device, CheckedProduct(products.FirstOn(levels), width));
  MultiplyNodes(products, levels, rows, device);
  Totals<A> nodes;
  if (coverage.has_ranges()) {
    nodes = FoldCrossings<Additive<A, 1>, A>(coverage.endpoints, width, products, device);
  }
  ForEach(device, bounds.slots() * width, [=] __device__(int64_t at) {
    const int64_t slot = at / width, column = at - slot * width;
    const Entry entry = rows.sequence.AtSlot(slot);
    const Stretch stretch = coverage.From(entry.position);
    const Span own = {slot, slot + 1};
    A total = Undelivered<A>(stretch);
    const auto take = [&](int64_t number, int bits) {
      if (bits == 0) return void(total += products.Told(number, own, column));
      // Where no range crosses, the rows around may be another group's NaN.
      if (nodes.counts[number] == 0) return;
      const Span whole = coverage.endpoints.PositionsOf(bits, stretch.holders >> bits);
      total += nodes.states.data[number * width + column] * products.Around(own, whole, column);
    };
    if (stretch.holders >= 0 && entry.count > 0) {
      if (coverage.has_ranges()) {
        coverage.endpoints.ForEachHolder(stretch.holders, take);
      } else {
        take(stretch.holders, 0);
      }
    }
    target.Add(entry.position * width + column, Pack<A, 1>{total});
  });
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_PRODUCT_H_
