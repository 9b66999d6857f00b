// From an upstream gradient to the message that each slot gets.

#ifndef TPS_CUDA_BACKWARD_MESSAGES_H_
#define TPS_CUDA_BACKWARD_MESSAGES_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/reductions.h"
#include "cc/cuda/backward/coverage.h"
#include "cc/cuda/backward/overlap.h"
#include "cc/cuda/elements.h"

namespace tps::cuda {

// Where the slots that are held find their messages. Whether ranges overlap may be known only to
// the device, which then makes the choice.
template <class A>
struct Inbox {
  template <class M, int kColumns>
  __device__ StatePack<M, kColumns> Load(int64_t slot, int64_t width, int64_t column) const {
    const bool by_slot = of_slots.data && *overlap > 0;
    const States<A> states = by_slot ? of_slots : of_groups;
    return states.template Load<M, kColumns>((by_slot ? slot : coverage.Owner(slot)) * width +
                                             column);
  }

  Coverage coverage;
  States<A> of_groups, of_slots;
  const int64_t* overlap;
};

// A null upstream stands for all ones.
template <class A>
__device__ A UpstreamAt(const Floats<A>& upstream, int64_t at) {
  return upstream.data ? upstream[at] : A{1};
}

// Each group's message. `summaries` is used only if the reduction has any.
template <class On, class A>
States<A> Seed(const Layout& layout, int64_t width, States<A> summaries, Floats<A> upstream,
               Device& device) {
  using Summary = typename On::Summary;
  using M = typename On::Message;
  const States<A> messages = AllocateStates<A>(device, M::kFields, layout.groups, width);
  const Span* spans = layout.spans;
  ForEach(device, messages.plane, [=] __device__(int64_t at) {
    const int64_t count = spans[at / width].size();
    auto message = StatePack<M, 1>::Identity();
    if (count > 0) {
      const auto summary =
          Summary::kReadsRows ? summaries.template Load<Summary>(at).at[0] : Summary::Identity();
      message.at[0] = On::Seed(summary, UpstreamAt(upstream, at), static_cast<A>(count));
    }
    messages.Store(at, message);
  });
  return messages;
}

template <class M, class A>
struct MessageOfGroup {
  __device__ StatePack<M, 1> operator()(const Candidate& candidate, int64_t column) const {
    return messages.template Load<M>(candidate.group * width + column);
  }

  States<A> messages;
  int64_t width;
};

struct Unchanged {
  template <class State>
  __device__ State operator()(const State& state, int64_t) const {
    return state;
  }
};

// Each slot's message, where groups overlap.
template <class M, class A>
States<A> CombineMessages(const OverlapPlan& plan, States<A> messages, Device& device) {
  return FoldOverlap<M, A>(plan, MessageOfGroup<M, A>{messages, plan.runs.width}, Unchanged{},
                           device);
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_BACKWARD_MESSAGES_H_
