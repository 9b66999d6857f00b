// Walks over [entries, heads]. Where the heads are few, several entries share a vector.

#ifndef TPS_CPU_KERNELS_HEAD_LANES_H_
#define TPS_CPU_KERNELS_HEAD_LANES_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <class V>
class HeadLanes {
 public:
  using Lane = LaneOf<V>;

  // Only entries that lie end to end can share.
  TPS_INLINE explicit HeadLanes(int64_t heads, bool are_adjacent = true) : heads_(heads) {
    while (are_adjacent && 2 * together_ * heads <= kLanes<V>) together_ *= 2;
    for (int64_t half = together_ / 2; half > 0; half /= 2) {
      const auto lanes = static_cast<LaneOf<Picks>>(half * heads);
      head_of_lane_ = head_of_lane_ >= lanes ? head_of_lane_ - lanes : head_of_lane_;
    }
  }

  TPS_INLINE bool shares() const { return together_ > 1; }

  // From a number for each head, and a vector more, to one for each lane.
  TPS_INLINE V Repeat(const Lane* of_heads) const {
    return Permute(Load<V>(of_heads), head_of_lane_);
  }

  // Calls body(entry) for the first entry of each vector.
  template <class Body>
  TPS_INLINE void ForEach(int64_t entries, Body body) const {
    for (int64_t entry = 0, step = together_; entry < entries; entry += step) body(entry);
  }

  // Calls body(head) for the first head of each vector. One that is stored spills onto the next
  // entry, so the last heads go first.
  template <class Body>
  TPS_INLINE void ForEachHead(Body body) const {
    for (int64_t head = (heads_ - 1) / kLanes<V> * kLanes<V>; head >= 0; head -= kLanes<V>)
      body(head);
  }

  // Combines term(entry, head), a vector from there on, for each head. Then it calls
  // keep(total, head), where any lanes after the last head hold nothing of use.
  template <class Combine, class Term, class Keep>
  TPS_INLINE void Reduce(int64_t entries, V identity, Combine combine, Term term, Keep keep) const {
    const int64_t heads = heads_, used = together_ * heads;
    ForEachHead([&](int64_t head) __attribute__((always_inline)) {
      V total = identity;
      ForEach(entries, [&](int64_t entry) __attribute__((always_inline)) {
        total =
            FirstLanes<V>((entries - entry) * heads) ? combine(total, term(entry, head)) : total;
      });
      for (int64_t turn = heads; turn < used; turn *= 2) {
        total = combine(total, Permute(total, Iota<Picks>() + static_cast<LaneOf<Picks>>(turn)));
      }
      keep(total, head);
    });
  }

  // Adds term(at), a vector from that element on, to each head's total.
  template <class Term>
  TPS_INLINE void AddUp(int64_t entries, bool adds, Lane* totals, Term term) const {
    Reduce(
        entries, V{}, [](V a, V b) { return a + b; },
        [=, heads = heads_](int64_t entry, int64_t head) { return term(entry * heads + head); },
        [=](V total, int64_t head) {
          Store(adds ? Load<V>(totals + head) + total : total, totals + head);
        });
  }

 private:
  using Picks = IntegersLike<V>;

  int64_t heads_, together_ = 1;
  Picks head_of_lane_ = Iota<Picks>();
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_LANES_H_
