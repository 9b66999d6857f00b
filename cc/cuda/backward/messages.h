// From an upstream gradient to the message that each position gets.

#ifndef TPS_CUDA_BACKWARD_MESSAGES_H_
#define TPS_CUDA_BACKWARD_MESSAGES_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/reductions.h"
#include "cc/cuda/backward/coverage.h"
#include "cc/cuda/backward/overlap.h"
#include "cc/cuda/elements.h"
#include "cc/cuda/one_of.h"

namespace tps::cuda {

// A kernel for each would be most of the build. Those for the usual ones need fewer registers.
template <class A>
using AnyRule = Senders<OneOf, A>;
template <class A>
using UsualRule = UsualSenders<OneOf, A>;

// The monoids of the messages of some rules, each once.
template <class Found, class... Rules>
struct DistinctMessages {
  using Type = Found;
};
template <class... Found, class Rule, class... Rules>
struct DistinctMessages<OneOf<Found...>, Rule, Rules...>
    : DistinctMessages<std::conditional_t<OneOf<Found...>::template kHas<typename Rule::Message>,
                                          OneOf<Found...>, OneOf<Found..., typename Rule::Message>>,
                       Rules...> {};

template <class First, class... Rules>
auto MessagesOf(OneOf<First, Rules...>) ->
    typename DistinctMessages<OneOf<typename First::Message>, Rules...>::Type;

// Those of UsualRule are the first of those of AnyRule.
template <class Rules>
using Messages = decltype(MessagesOf(Rules{}));

// A null upstream stands for all ones.
template <int kColumns, class A, class... Stored>
__device__ Pack<A, kColumns> UpstreamAt(const Elements<A, Stored...>& upstream, int64_t at) {
  if (upstream.data) return upstream.template Load<kColumns>(at);
  Pack<A, kColumns> ones;
#pragma unroll
  for (A& one : ones.at) one = 1;
  return ones;
}

// What the groups' messages are made from.
template <class A>
struct Seeds {
  // Kernels load it before they branch on the rule, so that the load is compiled once.
  template <int kColumns>
  __device__ Pack<A, kColumns> Upstream(int64_t group, int64_t column) const {
    return UpstreamAt<kColumns>(upstream, group * width + column);
  }

  // The message of a group that has rows, with these terms for its upstream.
  template <class On, int kColumns>
  __device__ StatePack<typename On::Message, kColumns> Seeded(
      int64_t group, int64_t column, const Pack<A, kColumns>& terms) const {
    using Summary = typename On::Summary;
    const int64_t at = group * width + column;
    const auto summary = Summary::kReadsRows ? summaries.states.template Load<Summary, kColumns>(at)
                                             : StatePack<Summary, kColumns>::Identity();
    const A count = On::kReadsCount ? static_cast<A>(summaries.counts[group]) : A{};
    StatePack<typename On::Message, kColumns> messages;
#pragma unroll
    for (int next = 0; next < kColumns; ++next) {
      messages.at[next] = On::Seed(summary[next], terms.at[next], count);
    }
    return messages;
  }

  Totals<A> summaries;  // only as much as the reduction reads
  Floats<A> upstream;
  int64_t groups, width;
};

// Writes each group's message, over its summary if it has one. No row reads that of a group with no
// rows.
template <class A>
States<A> StoreMessages(AnyRule<A> rule, Seeds<A> seeds, Device& device) {
  const States<A> messages = seeds.summaries.states.data
                                 ? seeds.summaries.states
                                 : AllocateStates<A>(device, 1, seeds.groups, seeds.width);
  ForEach(device, messages.plane, [=] __device__(int64_t at) {
    const int64_t group = at / seeds.width, column = at - group * seeds.width;
    const Pack<A, 1> upstream = seeds.template Upstream<1>(group, column);
    rule.Visit([&](auto on) {
      using On = decltype(on);
      static_assert(On::Message::kFields <= On::Summary::kFields);
      messages.Store(at, seeds.template Seeded<On>(group, column, upstream));
    });
  });
  return messages;
}

// Where the positions that are held find their messages.
template <class A>
struct Inbox {
  // For ranges.
  template <class M, int kColumns>
  __device__ StatePack<M, kColumns> Join(int64_t holders, int64_t column) const {
    auto total = StatePack<M, kColumns>::Identity();
    coverage.endpoints.ForEachHolder(holders, [&](int64_t row, int bits) {
      const States<A> states = bits == 0 ? of_groups : of_nodes;
      total.Absorb(states.template Load<M, kColumns>(row * seeds.width + column));
    });
    return total;
  }

  Coverage coverage;
  Seeds<A> seeds;
  States<A> of_groups, of_nodes;  // for ranges
  Messages<AnyRule<A>> monoid;    // of those
};

template <class M, class A>
struct MessageOfGroup {
  __device__ StatePack<M, 1> operator()(int64_t group, int, int64_t, int64_t column) const {
    return messages.template Load<M>(group * width + column);
  }

  States<A> messages;
  int64_t width;
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_MESSAGES_H_
