// From each position's message to the gradient of its row.

#ifndef TPS_CUDA_BACKWARD_DELIVER_H_
#define TPS_CUDA_BACKWARD_DELIVER_H_

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cc/cuda/backward/messages.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {

// Whether the gradient of x is the upstream times a factor for each position and head. Such a
// gradient does not depend on x.
template <class On, class A>
constexpr bool kScalesUpstream =
    std::is_same_v<typename On::Message, Additive<A, 1>> ||
    std::is_same_v<typename On::Message, Additive<A, 2>> || std::is_same_v<On, Attention<A>>;

// Where one of several terms of a gradient goes.
template <class A>
struct Target {
  template <int kColumns>
  __device__ void Add(int64_t at, Pack<A, kColumns> terms) const {
    if (earlier) {
      const Pack<A, kColumns> before = LoadPack<kColumns>(earlier + at);
#pragma unroll
      for (int column = 0; column < kColumns; ++column) terms.at[column] += before.at[column];
    }
    sums.Store(at, terms);
  }

  bool IsAligned() const { return DividesIntoPacks(1, 1, earlier, sums.data); }

  const A* earlier;  // the sum of the terms before it, if any
  Floats<A> sums;
};

// The targets of the terms of one gradient. A 16-bit gradient is rounded once, by the last term.
template <class A>
class Targets {
 public:
  Targets(void* gradient, DType dtype, int64_t elements, int terms, Device& device)
      : gradient_{gradient, dtype}, running_(static_cast<A*>(gradient)), terms_(terms) {
    if (terms > 1 && dtype != RealOf(dtype)) running_ = Allocate<A>(device, elements);
  }

  Target<A> Next() {
    const A* earlier = given_ > 0 ? running_ : nullptr;
    return {earlier, ++given_ == terms_ ? gradient_ : Floats<A>{running_, RealOf(gradient_.dtype)}};
  }

 private:
  Floats<A> gradient_;
  A* running_;
  int terms_, given_ = 0;
};

// The gradient of a position that gets no message.
template <class A>
__device__ A Undelivered(const Stretch& stretch) {
  return stretch.holders == Stretch::kSpoiled ? FromLowBits<A>(kSpoiledBits) : A{};
}

// What one upstream has for the positions.
template <class A>
struct Delivery {
  // Room for the messages of any rule.
  template <int kColumns>
  using Envelope = StatePack<Additive<A, 4>, kColumns>;

  // `Rules` is AnyRule, or UsualRule if the rule is one of those.
  template <class Rules, int kColumns>
  __device__ Envelope<kColumns> Collect(int64_t holders, int64_t column) const {
    Envelope<kColumns> envelope = {};
    const auto enclose = [&](const auto& messages) {
#pragma unroll
      for (int next = 0; next < kColumns; ++next) Copy(messages.at[next], envelope.at[next]);
    };
    if (inbox.coverage.has_ranges()) {
      Messages<Rules>{inbox.monoid.member}.Visit([&](auto monoid) {
        enclose(inbox.template Join<decltype(monoid), kColumns>(holders, column));
      });
    } else {
      const auto upstream = inbox.seeds.template Upstream<kColumns>(holders, column);
      Rules{rule.member}.Visit([&](auto on) {
        enclose(inbox.seeds.template Seeded<decltype(on)>(holders, column, upstream));
      });
    }
    return envelope;
  }

  template <class Rules, int kColumns>
  __device__ Pack<A, kColumns> Gradient(const Envelope<kColumns>& envelope, const Entry& entry,
                                        int64_t column, int64_t head) const {
    Pack<A, kColumns> values = {}, gradient;
    if (reads_x) values = Values<kColumns>(entry, column);
    Rules{rule.member}.Visit([&](auto on) {
      using On = decltype(on);
      const A weight = On::Forward::kReadsWeights ? rows.Weight<A>(entry.position, head) : A{};
#pragma unroll
      for (int next = 0; next < kColumns; ++next) {
        typename On::Message::State message;
        Copy(envelope.at[next], message);
        gradient.at[next] = On::Gradient(message, {values.at[next], weight, A{}});
      }
    });
    return gradient;
  }

  template <int kColumns>
  __device__ Pack<A, kColumns> Values(const Entry& entry, int64_t column) const {
    return Floats<A>{rows.x, rows.dtype}.template Load<kColumns>(entry.row * rows.width + column);
  }

  template <int kFrom, int kTo>
  static __device__ void Copy(const Fields<A, kFrom>& from, Fields<A, kTo>& to) {
#pragma unroll
    for (int field = 0; field < kFrom && field < kTo; ++field) to.at[field] = from.at[field];
  }

  bool HasPacks() const {
    return DividesIntoPacks(rows.head_width, kPackColumns<A>, rows.x, inbox.seeds.upstream.data);
  }

  AnyRule<A> rule;
  bool reads_x;  // for the gradient of x
  Rows rows;
  int64_t positions;
  Inbox<A> inbox;
};

// A thread writes one pack of columns of several rows, so that it seldom has to search for their
// groups. The 2^lane_bits lanes of a team take turns among neighbouring rows.
template <class Rules, int kColumns, class A>
__global__ void __launch_bounds__(kBlockThreads, kDeliveryBlocksPerCore)
    RowGradientKernel(Delivery<A> delivery, Target<A> target, int lane_bits, int rows_per_lane) {
  const int64_t width = delivery.rows.width, packs = width / kColumns, lanes = 1 << lane_bits;
  const int64_t line = ThreadIndex() / packs, column = (ThreadIndex() - line * packs) * kColumns;
  const int64_t lane = line & (lanes - 1), first = (line - lane) * rows_per_lane + lane;
  const int64_t end = Least(first + lanes * rows_per_lane, delivery.positions);
  const int64_t head = column / delivery.rows.head_width;
  Stretch stretch = {Stretch::kNone, 0};
  typename Delivery<A>::template Envelope<kColumns> envelope = {};
#pragma unroll 1
  for (int64_t position = first; position < end; position += lanes) {
    if (position >= stretch.end) {
      stretch = delivery.inbox.coverage.From(position);
      if (stretch.holders >= 0) {
        envelope = delivery.template Collect<Rules, kColumns>(stretch.holders, column);
      }
    }
    const Entry entry = delivery.rows.sequence.At(position);
    Pack<A, kColumns> gradient;
    if (stretch.holders >= 0 && entry.count > 0) {
      gradient = delivery.template Gradient<Rules, kColumns>(envelope, entry, column, head);
    } else {
#pragma unroll
      for (A& value : gradient.at) value = Undelivered<A>(stretch);
    }
    target.Add(position * width + column, gradient);
  }
}

template <class A>
void DeliverToRows(const Delivery<A>& delivery, const Target<A>& target, Device& device) {
  constexpr int kWidest = kPackColumns<A>;
  const int64_t width = delivery.rows.width;
  if (width == 0) return;
  const bool packed = delivery.HasPacks() && target.IsAligned();
  auto kernel =
      packed ? RowGradientKernel<AnyRule<A>, kWidest, A> : RowGradientKernel<AnyRule<A>, 1, A>;
  if constexpr (kWidest > 1) {
    using Usual = UsualRule<A>;
    if (delivery.rule.member < Usual::kMembers) {
      kernel = packed ? RowGradientKernel<Usual, kWidest, A> : RowGradientKernel<Usual, 1, A>;
    }
  }
  const int64_t packs = packed ? width / kWidest : width;
  const int lane_bits = std::max(BitWidth(kWarpThreads / packs) - 1, 0);
  const int64_t rows_per_lane =
      std::clamp<int64_t>(delivery.positions * packs / kResidentThreads, 1, kRowsPerDelivery);
  const int64_t teams = CeilDivide(delivery.positions, rows_per_lane << lane_bits);
  Launch(device, teams * packs << lane_bits, kernel, delivery, target, lane_bits,
         static_cast<int>(rows_per_lane));
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_DELIVER_H_
