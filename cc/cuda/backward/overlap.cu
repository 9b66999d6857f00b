#include "cc/cuda/backward/overlap.h"

namespace tps::cuda {
namespace {

Candidates SortSpans(const Layout& layout, Device& device) {
  // No run reaches this key, which empty spans get.
  const int64_t nowhere = layout.slots + 1;
  Candidates candidates = {layout.spans, AllocateKeyedItems(device, layout.groups, nowhere),
                           AllocateKeyedItems(device, layout.groups, nowhere)};
  ForEach(device, layout.groups, [=] __device__(int64_t group) {
    const Span span = candidates.spans[group];
    candidates.by_start.Set(group, span.size() > 0 ? span.start : nowhere);
    candidates.by_end.Set(group, span.size() > 0 ? span.end : nowhere);
  });
  Sort(device, candidates.by_start);
  Sort(device, candidates.by_end);
  return candidates;
}

const Span* FindRuns(BinaryTree tree, Candidates candidates, const int64_t* longest,
                     Device& device) {
  Span* runs = Allocate<Span>(device, tree.nodes());
  ForEach(device, tree.nodes(), [=] __device__(int64_t number) {
    int level = 0;
    while (tree.FirstOn(level + 1) <= number) ++level;
    const int64_t node = number - tree.FirstOn(level), length = int64_t{1} << level;
    if (node >= tree.NodesOn(level) || length > *longest) {
      runs[number] = NoSpan();
      return;
    }
    const int64_t start = node * length, end = start + length;
    const Span ranks = node % 2
                           ? candidates.by_start.RanksOf({start - length + 1, start + 1})
                           : candidates.by_end.RanksOf({end, Least(end + length, tree.slots + 1)});
    const int64_t first = (2 * level + node % 2) * candidates.by_start.count;
    runs[number] = {first + ranks.start, first + ranks.end};
  });
  return runs;
}

}  // namespace

OverlapPlan PlanOverlap(const Layout& layout, const int64_t* longest, int64_t bound, int64_t width,
                        Device& device) {
  const BinaryTree tree = {layout.slots, BitWidth(bound)};
  const Candidates candidates = SortSpans(layout, device);
  const Spans runs = {FindRuns(tree, candidates, longest, device), tree.nodes(),
                      2 * tree.levels * layout.groups, layout.groups, false};
  // As if a row filled a warp, which leaves each run one lane: the order of the operations must not
  // depend on `bound`.
  return {tree, candidates, PlanFold(runs, width, kWarpThreads * kLoadBytes, device), longest};
}

}  // namespace tps::cuda
