// From each position's message to the gradients of its row and its weight.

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

// Where one upstream's gradients go. All are indexed by position.
template <class A>
struct Target {
  const A* earlier;  // the sum of the upstreams before it, if any
  Floats<A> rows;
  A* weights;
  bool is_table;  // if so the groups' messages go to the table as they are, and there are no rows
};

// The gradient of a position that gets no message.
template <class A>
__device__ A Undelivered(const Stretch& stretch) {
  return stretch.holders == Stretch::kSpoiled ? FromLowBits<A>(kSpoiledBits) : A{};
}

template <class A>
struct Delivery {
  template <int kColumns>
  __device__ Pack<A, kColumns> Values(const Entry& entry, int64_t column) const {
    return Floats<A>{rows.x, dtype}.template Load<kColumns>(entry.row * rows.width + column);
  }

  __device__ A Weight(int64_t position) const {
    return static_cast<const A*>(rows.weights)[position];
  }

  Rows rows;
  DType dtype;
  int64_t positions;
  Inbox<A> inbox;
  Target<A> target;
};

// A thread writes one pack of columns of several rows, so that it seldom has to search for their
// groups. The 2^lane_bits lanes of a team take turns among neighbouring rows.
template <class On, int kColumns, class A>
__global__ void __launch_bounds__(kBlockThreads)
    RowGradientKernel(Delivery<A> delivery, int lane_bits, int rows_per_lane) {
  const int64_t width = delivery.rows.width, packs = width / kColumns, lanes = 1 << lane_bits;
  const int64_t line = ThreadIndex() / packs, column = (ThreadIndex() - line * packs) * kColumns;
  const int64_t lane = line & (lanes - 1), first = (line - lane) * rows_per_lane + lane;
  const int64_t end = Least(first + lanes * rows_per_lane, delivery.positions);
  const Target<A>& target = delivery.target;
  Stretch stretch = {Stretch::kNone, 0};
  StatePack<typename On::Message, kColumns> messages = {};
#pragma unroll 1
  for (int64_t position = first; position < end; position += lanes) {
    if (position >= stretch.end) {
      stretch = delivery.inbox.coverage.From(position);
      if (stretch.holders >= 0) {
        messages = delivery.inbox.template Load<On, kColumns>(stretch.holders, column);
      }
    }
    const Entry entry = delivery.rows.sequence.At(position);
    const bool is_held = stretch.holders >= 0 && entry.count > 0;
    const A weight = On::Forward::kReadsWeights ? delivery.Weight(position) : A{};
    Pack<A, kColumns> values = {}, total = {};
    // With weights, no gradient of x depends on x.
    if (is_held && !kIsLinear<On, A> && !On::Forward::kReadsWeights) {
      values = delivery.template Values<kColumns>(entry, column);
    }
    if (target.earlier) total = LoadPack<kColumns>(target.earlier + position * width + column);
#pragma unroll
    for (int next = 0; next < kColumns; ++next) {
      total.at[next] += is_held ? On::Gradient(messages.at[next], {values.at[next], weight, A{}})
                                : Undelivered<A>(stretch);
    }
    target.rows.Store(position * width + column, total);
  }
}

template <class On, class A>
void DeliverToRows(const Delivery<A>& delivery, Device& device) {
  // As in a fold, float64 goes without packs.
  constexpr int kWidest = sizeof(A) == 4 ? kLoadBytes / sizeof(A) : 1;
  const int64_t width = delivery.rows.width;
  if (width == 0) return;
  const bool packed = DividesIntoPacks(width, kWidest, delivery.rows.x, delivery.target.rows.data,
                                       delivery.target.earlier, delivery.inbox.seeds.upstream.data);
  const int64_t packs = packed ? width / kWidest : width;
  const int lane_bits = std::max(BitWidth(kWarpThreads / packs) - 1, 0);
  const int64_t rows_per_lane =
      std::clamp<int64_t>(delivery.positions * packs / kResidentThreads, 1, kRowsPerDelivery);
  const int64_t teams = CeilDivide(delivery.positions, rows_per_lane << lane_bits);
  Launch(device, teams * packs << lane_bits,
         packed ? RowGradientKernel<On, kWidest, A> : RowGradientKernel<On, 1, A>, delivery,
         lane_bits, static_cast<int>(rows_per_lane));
}

// A team of 2^lane_bits lanes shares the columns of a row.
template <class On, class A>
__global__ void __launch_bounds__(kBlockThreads)
    WeightGradientKernel(Delivery<A> delivery, int lane_bits) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  const int64_t position = ThreadIndex() >> lane_bits;
  const bool exists = position < delivery.positions;
  const Stretch stretch =
      exists ? delivery.inbox.coverage.From(position) : Stretch{Stretch::kNone, 0};
  const Entry entry = stretch.holders >= 0 ? delivery.rows.sequence.At(position) : Entry{};
  A total = Undelivered<A>(stretch);
  if (entry.count > 0) {
    const A weight = delivery.Weight(position);
#pragma unroll 1
    for (int64_t column = lane; column < delivery.rows.width; column += lanes) {
      const auto message = delivery.inbox.template Load<On, 1>(stretch.holders, column).at[0];
      const A value = delivery.template Values<1>(entry, column).at[0];
      total += On::WeightGradient(message, {value, weight, A{}});
    }
  }
  for (int step = lanes / 2; step > 0; step /= 2)
    total += __shfl_down_sync(kWholeWarp, total, step);
  if (!exists || lane != 0) return;
  A& gradient = delivery.target.weights[position];
  gradient = delivery.target.earlier ? gradient + total : total;
}

template <class On, class A>
void DeliverToWeights(const Delivery<A>& delivery, Device& device) {
  const int lane_bits = BitWidth(std::min<int64_t>(delivery.rows.width, kWarpThreads) - 1);
  Launch(device, delivery.positions << lane_bits, WeightGradientKernel<On, A>, delivery, lane_bits);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_DELIVER_H_
