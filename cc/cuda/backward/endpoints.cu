#include "cc/cuda/backward/endpoints.h"

namespace tps::cuda {

namespace {

// Where the node of this number starts, or where the last one ends.
__device__ int64_t SplitOf(const Endpoints& endpoints, int64_t node) {
  int bits = kEndpointBlockBits;
  while (node >= endpoints.NodesOn(bits)) node -= endpoints.NodesOn(bits++);
  return endpoints.FirstSlotOn(bits) + (node << bits);
}

// The slots of the levels on which partners this far apart may cross a node.
__device__ int64_t SlotsUsedBy(const Endpoints& endpoints, int64_t distance) {
  int bits = kEndpointBlockBits;
  while (int64_t{1} << bits < distance) ++bits;
  return endpoints.FirstSlotOn(bits);
}

}  // namespace

Endpoints SortEndpoints(const Bounds& ranges, const Faults& faults, Device& device) {
  // Ranges that are empty or bad lie beyond every position, each endpoint its own partner.
  const int64_t count = 2 * ranges.count(), nowhere = ranges.slots() + 1;
  const int64_t flags = faults.spoiled ? faults.examples + 1 : 0;
  KeyedItems sorted = AllocateKeyedItems(device, count, nowhere);
  int64_t* live_slots = Allocate<int64_t>(device, 1);
  ForEach(device, Greatest(count, flags), [=] __device__(int64_t item) {
    if (item == 0) *live_slots = 0;
    if (item < flags) faults.spoiled[item] = false;
    if (item >= count) return;
    const Span span = ranges[item / 2];
    sorted.Set(item, span.size() <= 0 ? nowhere : item % 2 ? span.end : span.start);
  });
  Sort(device, sorted);

  int64_t* partners = Allocate<int64_t>(device, count);
  Endpoints endpoints = {sorted, partners, EvenItemsBefore(device, sorted), live_slots};
  int64_t nodes = 0;
  int bits = kEndpointBlockBits;
  while (endpoints.NodesOn(bits) > 1) nodes += endpoints.NodesOn(bits++);
  int64_t* splits = Allocate<int64_t>(device, nodes + 1);
  endpoints.nodes = Bounds::OfSplits(splits, nodes, endpoints.FirstSlotOn(bits));
  RaiseToGreatest(device, live_slots, count, [=] __device__(int64_t rank) {
    if (rank <= nodes) splits[rank] = SplitOf(endpoints, rank);
    const int64_t item = sorted.Item(rank);
    const Span span = ranges[item / 2];
    if (span.size() < 0) faults.Report(ranges.ExampleOf(item / 2));
    partners[rank] =
        span.size() <= 0 ? rank : sorted.RankOf(item ^ 1, item % 2 ? span.start : span.end);
    return SlotsUsedBy(endpoints, partners[rank] - rank);
  });
  return endpoints;
}

}  // namespace tps::cuda
