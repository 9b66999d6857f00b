// The gradient of prod, without division and in parallel however long the groups are.
//
// A group tells each of its parts, in the tree of overlap.h, the upstream gradient times the
// product of its rows outside that part. A child inherits that times the product of its sibling.

#ifndef TPS_CUDA_BACKWARD_PRODUCT_H_
#define TPS_CUDA_BACKWARD_PRODUCT_H_

#include <cstdint>

#include "cc/cuda/backward/messages.h"

namespace tps::cuda {

// The product of each node's rows, and the two steps of FoldOverlap.
template <class A>
struct Products {
  // The gradient, and how many groups it comes from.
  using M = Additive<A, 2>;

  __device__ A Of(Span span, int64_t column) const {
    A product = 1;
    for (int level = 0; span.size() > 0; ++level, span = {span.start / 2, span.end / 2}) {
      const A* nodes = data + tree.FirstOn(level) * width + column;
      if (span.start % 2) product *= nodes[span.start++ * width];
      if (span.end % 2) product *= nodes[--span.end * width];
    }
    return product;
  }

  __device__ StatePack<M, 1> operator()(const Candidate& part, int64_t column) const {
    const A others =
        Of({part.span.start, part.node.start}, column) * Of({part.node.end, part.span.end}, column);
    return {{{UpstreamAt(upstream, part.group * width + column) * others, 1}}};
  }

  // Where no group holds the parent, the sibling may be another group's NaN.
  __device__ StatePack<M, 1> operator()(StatePack<M, 1> parent, int64_t sibling) const {
    if (parent.at[0].at[1] > 0) parent.at[0].at[0] *= data[sibling];
    return parent;
  }

  A* data;
  BinaryTree tree;
  int64_t width;
  Floats<A> upstream;
};

// The first field of each message is the gradient.
template <class A>
Inbox<A> ProductInbox(const Problem& problem, const Layout& layout, Coverage coverage,
                      Floats<A> upstream, Device& device) {
  const int64_t width = problem.width;
  const OverlapPlan plan =
      PlanOverlap(layout, &layout.survey->longest, layout.known.longest, width, device);
  const BinaryTree tree = plan.tree;
  A* data = Allocate<A>(device, CheckedProduct(tree.nodes(), width));
  const Floats<A> x = {problem.x, problem.dtype};
  const Lookup sources = layout.sources;
  ForEach(device, tree.levels > 0 ? tree.slots * width : 0, [=] __device__(int64_t at) {
    const int64_t slot = at / width;
    data[at] = coverage.Holds(slot) ? x[sources[slot] * width + (at - slot * width)] : A{1};
  });
  for (int level = 1; level < tree.levels; ++level) {
    const Gate gate = {plan.longest, int64_t{1} << level};
    ForEachIf(device, gate, tree.NodesOn(level) * width, [=] __device__(int64_t at) {
      const int64_t left = (tree.FirstOn(level - 1) + at / width) * width + at;
      data[tree.FirstOn(level) * width + at] = data[left] * data[left + width];
    });
  }
  const Products<A> products = {data, tree, width, upstream};
  using M = typename Products<A>::M;
  return {coverage, {}, FoldOverlap<M, A>(plan, products, products, device), plan.longest};
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_PRODUCT_H_
