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
  static constexpr int kColumns = 1;
  static constexpr int kInFlight = 1;

  struct Place {
    int64_t position;
    int count;
  };

  __device__ void Read(Place (&places)[1], int64_t column, StatePack<M, 1> (&states)[1]) const {
    const int64_t at = places[0].position;
    const int64_t level = at / endpoints.count(), rank = at - level * endpoints.count();
    const int bits = kEndpointBlockBits + static_cast<int>(level);
    places[0].count = endpoints.Crosses(bits, rank);
    states[0] = places[0].count ? message(endpoints.GroupAt(rank), bits, (rank >> bits) ^ 1, column)
                                : StatePack<M, 1>::Identity();
  }

  Endpoints endpoints;
  Message message;
};

template <class M, class A, class Message>
Totals<A> FoldCrossings(const Endpoints& endpoints, int64_t width, Message message,
                        Device& device) {
  const Totals<A> totals = AllocateTotals<A>(device, M::kFields, endpoints.nodes.count(), width);
  FoldPlan plan = PlanFold(endpoints.nodes, {}, width, width, device, endpoints.LongestNode());
  plan.live_slots = endpoints.live_slots;
  Fold(plan, CrossingSource<M, A, Message>{endpoints, message}, NoSink{}, totals, device);
  return totals;
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_OVERLAP_H_
