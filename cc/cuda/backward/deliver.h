// From each slot's message to the gradients of its row and its weight.

#ifndef TPS_CUDA_BACKWARD_DELIVER_H_
#define TPS_CUDA_BACKWARD_DELIVER_H_

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cc/cuda/backward/messages.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {

// Whether the gradient of x is the first field of the message, times any weight.
template <class On, class A>
constexpr bool kIsLinear = std::is_same_v<typename On::Message, Additive<A, 1>> ||
                           std::is_same_v<typename On::Message, Additive<A, 2>>;

template <class A>
struct Delivery {
  template <int kColumns>
  __device__ Pack<A, kColumns> Values(int64_t slot, int64_t column) const {
    return Floats<A>{rows.x, dtype}.template Load<kColumns>(rows.sources[slot] * rows.width +
                                                            column);
  }

  __device__ A Weight(int64_t position) const {
    return static_cast<const A*>(rows.weights)[position];
  }

  Rows rows;
  DType dtype;
  int64_t slots;
  Inbox<A> inbox;
};

// Writes `earlier`, if that is set, plus this gradient. Both are indexed by position.
template <class On, int kColumns, class A>
__global__ void __launch_bounds__(kBlockThreads)
    RowGradientKernel(Delivery<A> delivery, const A* earlier, Floats<A> gradient) {
  const int64_t width = delivery.rows.width, packs = width / kColumns;
  const int64_t slot = ThreadIndex() / packs, column = (ThreadIndex() - slot * packs) * kColumns;
  if (slot >= delivery.slots) return;
  const int64_t position = delivery.rows.positions[slot], at = position * width + column;
  Pack<A, kColumns> total = {};
  if (earlier) total = LoadPack<kColumns>(earlier + at);
  if (delivery.inbox.coverage.Holds(slot)) {
    const auto messages =
        delivery.inbox.template Load<typename On::Message, kColumns>(slot, width, column);
    const A weight = On::Forward::kReadsWeights ? delivery.Weight(position) : A{};
    Pack<A, kColumns> values = {};
    // With weights, no gradient of x depends on x.
    if (!kIsLinear<On, A> && !On::Forward::kReadsWeights) {
      values = delivery.template Values<kColumns>(slot, column);
    }
#pragma unroll
    for (int next = 0; next < kColumns; ++next) {
      total.at[next] += On::Gradient(messages.at[next], {values.at[next], weight, A{}});
    }
  }
  gradient.Store(at, total);
}

template <class On, class A>
void DeliverToRows(const Delivery<A>& delivery, const A* earlier, Floats<A> gradient,
                   Device& device) {
  constexpr int kWidest = kLoadBytes / sizeof(A);
  const int64_t width = delivery.rows.width;
  const bool packed = DividesIntoPacks(width, kWidest, delivery.rows.x, gradient.data, earlier,
                                       delivery.inbox.of_groups.data);
  Launch(device, delivery.slots * (packed ? width / kWidest : width),
         packed ? RowGradientKernel<On, kWidest, A> : RowGradientKernel<On, 1, A>, delivery,
         earlier, gradient);
}

// Adds to each weight's gradient. A team of 2^lane_bits lanes shares the columns of a row.
template <class On, class A>
__global__ void __launch_bounds__(kBlockThreads)
    WeightGradientKernel(Delivery<A> delivery, int lane_bits, A* gradient) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t slot = ThreadIndex() >> lane_bits, width = delivery.rows.width;
  const bool is_held = slot < delivery.slots && delivery.inbox.coverage.Holds(slot);
  const int64_t position = is_held ? delivery.rows.positions[slot] : 0;
  StatePack<Additive<A, 1>, 1> total = {};
  if (is_held) {
    const A weight = delivery.Weight(position);
    for (int64_t column = lane; column < width; column += lanes) {
      const auto message =
          delivery.inbox.template Load<typename On::Message, 1>(slot, width, column).at[0];
      const A value = delivery.template Values<1>(slot, column).at[0];
      total.at[0].at[0] += On::WeightGradient(message, {value, weight, A{}});
    }
  }
  JoinLanes(total, lanes);
  if (is_held && lane == 0) gradient[position] += total.at[0].at[0];
}

template <class On, class A>
void DeliverToWeights(const Delivery<A>& delivery, A* gradient, Device& device) {
  const int lane_bits = BitWidth(std::min<int64_t>(delivery.rows.width, kWarpThreads) - 1);
  Launch(device, delivery.slots << lane_bits, WeightGradientKernel<On, A>, delivery, lane_bits,
         gradient);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_DELIVER_H_
