#include <algorithm>
#include <atomic>

#include "cc/cuda/fold_plan.h"

namespace tps::cuda {
namespace {

// As many lanes as each get a full round of loads, and as fit in a warp beside the row's packs.
int LaneBitsFor(int64_t rows, int64_t packs) {
  return std::max(BitWidth(std::min(rows / kRowsInFlight, kWarpThreads / packs)) - 1, 0);
}

// Where the spans are too few to fill the card, they take more lanes, and then smaller leaves.
void ChooseSizes(FoldPlan& plan, int64_t packs) {
  const Bounds& bounds = plan.bounds;
  Tree& tree = plan.tree;
  const int64_t mean = bounds.slots() / bounds.count(), teams = bounds.count() * packs;
  plan.lane_bits = LaneBitsFor(mean, packs);
  tree.leaf_bits = kLeafRowBits + plan.lane_bits;
  if (bounds.are_ranges) {
    // With leaves near rows / spans, all the loose rows together stay within a few times the rows
    // plus the spans.
    tree.leaf_bits = std::clamp(BitWidth(mean), kFanOutBits, tree.leaf_bits);
    tree.leaf_bits = std::max(tree.leaf_bits, BitWidth(bounds.rows - 1) - kMostLeafBits);
  } else {
    // The lanes of the greatest giant have about as many leaves each as a leaf has rows.
    tree.leaf_bits = std::max(tree.leaf_bits, (BitWidth(bounds.rows) - kWarpBits) / 2);
  }
  const auto has_room = [&] { return teams << plan.lane_bits < kBusyThreads; };
  while (has_room() && plan.lane_bits < kWarpBits && mean >> plan.lane_bits > kRowsInFlight) {
    ++plan.lane_bits;
  }
  const auto leaf_threads = [&] {
    plan.leaf_lane_bits = LaneBitsFor(int64_t{1} << tree.leaf_bits, packs);
    return (bounds.slots() >> tree.leaf_bits) * packs << plan.leaf_lane_bits;
  };
  const bool needs_leaves = has_room() && bounds.slots() * packs >= kFewLoads;
  // A span of two leaves or less would not be cut.
  const auto are_large = [&] {
    return leaf_threads() < kBusyThreads || mean <= 2 << tree.leaf_bits;
  };
  while (are_large() && needs_leaves && 1 << tree.leaf_bits > kRowsInFlight) --tree.leaf_bits;
  tree.short_rows = int64_t{2} << tree.leaf_bits;
  if (!needs_leaves && !bounds.are_ranges) {
    tree.short_rows = std::max(tree.short_rows, kShortRowsPerLane << plan.lane_bits);
  }
}

void AddBranches(Tree& tree, const Bounds& bounds) {
  Level level = tree.leaves;
  for (int64_t nodes = bounds.rows >> tree.leaf_bits; nodes > kTopNodes; nodes >>= kFanOutBits) {
    level = level.Above();
  }
  tree.nodes = level.Above().first;
}

// Finds the nodes that the ranges take.
void StampNodes(Tree& tree, Bounds bounds, Device& device) {
  tree.stamps = Allocate<uint32_t>(device, tree.nodes);
  // It is unlike small numbers, and unless a CUDA graph replays it, unlike the last calls' stamps.
  static std::atomic<uint32_t> next_stamp = 0x9e3779b9;
  tree.stamp = next_stamp++;
  const Tree grown = tree;
  ForEach(device, bounds.count(), [=] __device__(int64_t group) {
    grown.ForEachLevel(grown.CutRows(bounds[group]).blocks, true,
                       [&](int64_t first, const Cut& cut) {
                         for (int at = 0; at < cut.loose; ++at)
                           grown.stamps[first + cut.Loose(at)] = grown.stamp;
                       });
  });
}

}  // namespace

int64_t FoldPlan::Threads(Pass pass, int64_t packs) const {
  if (pass == Pass::kLeaves) return tree.leaves.count * packs << leaf_lane_bits;
  if (pass == Pass::kGroups) return GiantThreads(packs) + (bounds.count() * packs << lane_bits);
  int64_t threads = 0;
  for (Tier tier = LowestTier(); tier.level.first < tree.nodes; tier = tier.Above()) {
    threads += tier.Threads(packs);
  }
  return threads;
}

FoldPlan PlanFold(const Bounds& bounds, const Faults& faults, int64_t width, int64_t packs,
                  Device& device, int64_t longest) {
  FoldPlan plan = {{bounds}, faults, width};
  if (bounds.count() == 0 || width == 0) return plan;
  ChooseSizes(plan, packs);
  Tree& tree = plan.tree;
  if (Least(bounds.rows, longest) <= tree.short_rows) return plan;
  tree.nodes = bounds.slots() >> tree.leaf_bits;
  tree.leaves = {0, tree.nodes};
  if (bounds.are_ranges) {
    AddBranches(tree, bounds);
    if (bounds.slots() * packs >= kFewLoads) StampNodes(tree, bounds, device);
  } else if (plan.lane_bits < kWarpBits && bounds.rows >> plan.mark_bits() > 0) {
    plan.marks = CeilDivide(bounds.slots(), int64_t{1} << plan.mark_bits());
  }
  return plan;
}

FoldPlan PlanFold(const Bounds& bounds, const Faults& faults, const Problem& problem,
                  Device& device) {
  // No kernel takes more columns at a time.
  const int64_t size = SizeOf(problem.dtype);
  int64_t columns = IsFloat(problem.dtype) && size < 8 ? kLoadBytes / size : 1;
  while (problem.head_width() % columns != 0) columns = columns == 8 ? 4 : 1;
  return PlanFold(bounds, faults, problem.width, problem.width / columns, device);
}

}  // namespace tps::cuda
