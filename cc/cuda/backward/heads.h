// What a backward pass works out for each position and head, from one look at its group.

#ifndef TPS_CUDA_BACKWARD_HEADS_H_
#define TPS_CUDA_BACKWARD_HEADS_H_

#include <algorithm>
#include <cstdint>

#include "cc/cuda/backward/deliver.h"
#include "cc/cuda/backward/table.h"

namespace tps::cuda {

// Any of these may be left out.
template <class A>
struct HeadOutputs {
  Target<A> weights;  // their gradient
  A* factors;         // of the upstream, for a rule that scales it and groups that are disjoint
  Uses uses;
};

// The columns that a lane takes in turn. The order of a sum follows this, and not the addresses.
template <class A>
TPS_INLINE int RunOf(const Rows& rows) {
  return rows.head_width % kPackColumns<A> == 0 ? kPackColumns<A> : 1;
}

// The columns of a head are shared by 2^part_bits teams, of 2^lane_bits lanes. Each team writes a
// term of the weight's gradient.
template <int kColumns, class A>
__global__ void __launch_bounds__(kBlockThreads, kFoldBlocksPerCore)
    HeadKernel(Delivery<A> delivery, HeadOutputs<A> outputs, int lane_bits, int part_bits) {
  const Rows& rows = delivery.rows;
  const int lanes = 1 << (lane_bits + part_bits), lane = ThreadIndex() & (lanes - 1);
  const int64_t at = ThreadIndex() >> (lane_bits + part_bits), position = at / rows.heads;
  const int64_t head = at - position * rows.heads, first = head * rows.head_width;
  const int64_t end = outputs.weights.sums.data ? first + rows.head_width : first;
  const int run = RunOf<A>(rows);
  const bool exists = position < delivery.positions;
  const Stretch stretch =
      exists ? delivery.inbox.coverage.From(position) : Stretch{Stretch::kNone, 0};
  const Entry entry = stretch.holders >= 0 ? rows.sequence.At(position) : Entry{};
  A total = Undelivered<A>(stretch);
  if (entry.count > 0) {
    const Inbox<A>& inbox = delivery.inbox;
    const int64_t holders = stretch.holders;
    const bool has_ranges = inbox.coverage.has_ranges();
    const A weight = rows.weighted ? rows.Weight<A>(position, head) : A{};
#pragma unroll 1
    for (int64_t column = first + lane * run; column < end; column += kColumns) {
      const auto values = delivery.template Values<kColumns>(entry, column);
      Pack<A, kColumns> upstream = {};
      if (!has_ranges) upstream = inbox.seeds.template Upstream<kColumns>(holders, column);
      delivery.rule.Visit([&](auto on) {
        using On = decltype(on);
        if constexpr (On::Forward::kReadsWeights) {
          const auto messages =
              has_ranges ? inbox.template Join<typename On::Message, kColumns>(holders, column)
                         : inbox.seeds.template Seeded<On>(holders, column, upstream);
#pragma unroll
          for (int next = 0; next < kColumns; ++next) {
            total += On::WeightGradient(messages.at[next], {values.at[next], weight, A{}});
          }
        }
      });
      if (((column + kColumns) & (run - 1)) == 0) column += (lanes - 1) * run;
    }
    delivery.rule.Visit([&](auto on) {
      using On = decltype(on);
      if constexpr (kScalesUpstream<On, A>) {
        if (!outputs.factors || lane != 0) return;
        const auto factor = [&](A upstream) {
          const auto message = inbox.seeds.template Seeded<On, 1>(holders, first, {upstream});
          return On::Gradient(message.at[0], {A{}, weight, A{}});
        };
        // A head that counts as empty ignores its upstream, even a NaN. Only it gets -0.
        outputs.factors[at] = factor(Limits<A>::kNan) == 0 ? -A{} : factor(1) + A{};
      }
    });
  }
  for (int step = (1 << lane_bits) / 2; step > 0; step /= 2) {
    total += __shfl_down_sync(kWholeWarp, total, step);
  }
  if (!exists || lane % kWarpThreads != 0) return;
  if (outputs.weights.sums.data) outputs.weights.Add(ThreadIndex() >> lane_bits, Pack<A, 1>{total});
  if (head == 0 && lane == 0) outputs.uses.Note(position, stretch, entry);
}

template <class A>
void DeliverToHeads(const Delivery<A>& delivery, HeadOutputs<A> outputs, Device& device) {
  const bool packed = delivery.HasPacks();
  const Target<A> weights = outputs.weights;
  const int64_t teams = delivery.positions * delivery.rows.heads;
  const int64_t packs = weights.sums.data ? delivery.rows.head_width / RunOf<A>(delivery.rows) : 1;
  const int lane_bits = BitWidth(std::min<int64_t>(packs, kWarpThreads) - 1);
  // A few very wide heads are worth another step, unless the table's gradient has steps enough.
  int part_bits = 0;
  while (!outputs.uses.holders && teams << (lane_bits + part_bits) < kBusyThreads &&
         packs >> (lane_bits + part_bits) >= 2 * kRowsInFlight) {
    ++part_bits;
  }
  A* parts = part_bits > 0 ? Allocate<A>(device, teams << part_bits) : nullptr;
  if (parts) outputs.weights = {nullptr, {parts, weights.sums.dtype}};
  Launch(device, teams << (lane_bits + part_bits),
         packed ? HeadKernel<kPackColumns<A>, A> : HeadKernel<1, A>, delivery, outputs, lane_bits,
         part_bits);
  ForEach(device, parts ? teams : 0, [=] __device__(int64_t at) {
    double total = 0;
    for (int part = 0; part < 1 << part_bits; ++part) total += parts[(at << part_bits) + part];
    weights.Add(at, Pack<A, 1>{static_cast<A>(total)});
  });
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_HEADS_H_
