#include <algorithm>

#include "cc/cuda/fold_plan.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// As many lanes as each get a full round of loads, and as fit in a warp beside the row's packs.
int LaneBitsFor(int64_t rows, int64_t row_bytes) {
  const int64_t packs = std::max<int64_t>(CeilDivide<int64_t>(row_bytes, kLoadBytes), 1);
  return std::max(BitWidth(std::min(rows / kRowsInFlight, kWarpThreads / packs)) - 1, 0);
}

int64_t NodesFor(const Tree& tree, int64_t longest) {
  if (!tree.IsLong(longest)) return 0;
  Level level = tree.leaves;
  for (int64_t nodes = longest >> tree.leaf_bits; nodes > 0; nodes >>= kFanOutBits) {
    level = level.Above();
  }
  return level.first;
}

Tasks FindLeaves(Tree tree, Tasks groups, int64_t row_bytes, Device& device) {
  ForEach(device, groups.count, [=] __device__(int64_t group) {
    const Span leaves = tree.CutRows(groups.spans[group]).blocks;
    tree.ForEachNode(leaves, 0, 1, [&](int64_t node) { tree.taken[node] = true; });
  });
  Span* spans = Allocate<Span>(device, tree.leaves.count);
  ForEach(device, tree.leaves.count, [=] __device__(int64_t leaf) {
    const Span rows = {leaf << tree.leaf_bits, (leaf + 1) << tree.leaf_bits};
    spans[leaf] = tree.Needs(tree.leaves, leaf) ? rows : NoSpan();
  });
  return {spans, tree.leaves.count, LaneBitsFor(int64_t{1} << tree.leaf_bits, row_bytes)};
}

}  // namespace

FoldPlan PlanFold(const Spans& spans, int64_t width, int64_t row_bytes, Device& device) {
  const int64_t rows_per_span = spans.slots / std::max<int64_t>(spans.count, 1);
  FoldPlan plan = {};
  plan.width = width;
  plan.groups = {spans.data, spans.count, LaneBitsFor(rows_per_span, row_bytes)};
  Tree& tree = plan.tree;
  tree.leaf_bits = kLeafRowBits + plan.groups.lane_bits;
  if (spans.may_overlap) {
    // With leaves near rows / spans, all the loose rows together stay within a few times the rows
    // plus the spans.
    tree.leaf_bits = std::clamp(BitWidth(rows_per_span), kFanOutBits, tree.leaf_bits);
  }
  tree.leaves = {0, spans.slots >> tree.leaf_bits};
  tree.nodes = spans.count == 0 || width == 0 ? 0 : NodesFor(tree, spans.longest);
  if (tree.nodes > 0) {
    tree.taken = AllocateZeros<bool>(device, tree.nodes);
    plan.leaves = FindLeaves(tree, plan.groups, row_bytes, device);
  }
  return plan;
}

}  // namespace tps::cuda
