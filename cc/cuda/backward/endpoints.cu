#include "cc/cuda/backward/endpoints.h"

namespace tps::cuda {

Endpoints SortEndpoints(const Bounds& ranges, Device& device) {
  // Ranges that are empty or bad lie beyond every position, each endpoint its own partner.
  const int64_t count = 2 * ranges.count(), nowhere = ranges.slots() + 1;
  KeyedItems sorted = AllocateKeyedItems(device, count, nowhere);
  int64_t* longest = Allocate<int64_t>(device, 1);
  ForEach(device, count, [=] __device__(int64_t item) {
    const Span span = ranges[item / 2];
    sorted.Set(item, span.size() <= 0 ? nowhere : item % 2 ? span.end : span.start);
    if (item == 0) *longest = 0;
  });
  Sort(device, sorted);
  int64_t* ranks = Allocate<int64_t>(device, count);
  int32_t* starts = Allocate<int32_t>(device, count);
  ForEach(device, count, [=] __device__(int64_t rank) {
    ranks[sorted.Item(rank)] = rank;
    starts[rank] = sorted.Item(rank) % 2 == 0;
  });
  int64_t* partners = Allocate<int64_t>(device, count);
  RaiseToGreatest(device, longest, count, [=] __device__(int64_t rank) {
    partners[rank] = sorted.Key(rank) == nowhere ? rank : ranks[sorted.Item(rank) ^ 1];
    return partners[rank] - rank;
  });
  return {sorted, partners, TotalsOfLengths(device, {starts, false}, count, 1), longest};
}

Bounds NodesOf(const Endpoints& endpoints, Device& device) {
  const int64_t count = endpoints.count();
  int64_t nodes = 0, slots = 0;
  for (int bits = kEndpointBlockBits; endpoints.NodesOn(bits) > 1; ++bits) {
    nodes += endpoints.NodesOn(bits);
    slots += count;
  }
  if (nodes == 0) return Bounds::OfSplits(nullptr, 0, 0);
  int64_t* splits = Allocate<int64_t>(device, nodes + 1);
  ForEach(device, nodes + 1, [=] __device__(int64_t number) {
    // The nodes of the levels that are not used are empty.
    int64_t node = number, first = 0;
    int bits = kEndpointBlockBits;
    for (; endpoints.Uses(bits) && node >= endpoints.NodesOn(bits); ++bits, first += count) {
      node -= endpoints.NodesOn(bits);
    }
    splits[number] = first + (endpoints.Uses(bits) ? node << bits : 0);
  });
  return Bounds::OfSplits(splits, nodes, slots);
}

}  // namespace tps::cuda
