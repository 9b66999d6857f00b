// Folds the messages of ranges into the nodes of endpoints.h.

#ifndef TPS_CUDA_BACKWARD_OVERLAP_H_
#define TPS_CUDA_BACKWARD_OVERLAP_H_

#include <cstdint>

#include "cc/cuda/backward/endpoints.h"
#include "cc/cuda/fold.h"

namespace tps::cuda {

// As a Source, message(group, bits, sibling, column) for each endpoint whose range crosses.
template <class M, class A, class Message>
struct CrossingSource {
  using Monoid = M;
  using Accumulator = A;
  using Item = StatePack<M, 1>;
  static constexpr int kColumns = 1;
  static constexpr int kInFlight = 1;

  struct Place {
    int64_t position, rank;
    int bits, count;
  };

  __device__ void Locate(Place (&places)[1]) const {
    const int64_t at = places[0].position;
    const int64_t level = at / endpoints.count(), rank = at - level * endpoints.count();
    const int bits = kEndpointBlockBits + static_cast<int>(level);
    places[0] = {at, rank, bits, endpoints.Crosses(bits, rank)};
  }
  __device__ Item Fetch(Place place, int64_t column) const {
    if (place.count == 0) return Item::Identity();
    return message(endpoints.GroupAt(place.rank), place.bits, (place.rank >> place.bits) ^ 1,
                   column);
  }
  __device__ Item Lift(const Item& item) const { return item; }

  Endpoints endpoints;
  Message message;
};

template <class M, class A, class Message>
Totals<A> FoldCrossings(const Endpoints& endpoints, int64_t width, Message message,
                        Device& device) {
  const Bounds nodes = NodesOf(endpoints, device);
  const Totals<A> totals = AllocateTotals<A>(device, M::kFields, nodes.count(), width);
  Fold(PlanFold(nodes, {}, width, width, device), CrossingSource<M, A, Message>{endpoints, message},
       NoSink{}, totals, device);
  return totals;
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_OVERLAP_H_
