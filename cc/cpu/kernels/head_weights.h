// The weights of some heads of some entries, packed so that vectors run over entries × heads.

#ifndef TPS_CPU_KERNELS_HEAD_WEIGHTS_H_
#define TPS_CPU_KERNELS_HEAD_WEIGHTS_H_

#include "cc/cpu/kernels/head_lanes.h"
#include "cc/cpu/kernels/places.h"

namespace tps::cpu {
namespace {

// The reductions that have kernels for heads. A total is a sum that keeps no Σw.
enum class HeadForm { kTotal, kMean, kAttention };

// So many entries ahead, scattered rows have time to arrive.
constexpr int64_t kEntriesAhead = 16;

// Its spans have at most kChunk entries, which end by `end`.
template <class V>
class HeadWeights {
 public:
  using Lane = LaneOf<V>;

  TPS_INLINE HeadWeights(const Source& source, int64_t end)
      : all(source.weights, source.weight_rows * source.heads),
        places(source.weight_lookup, source.entries, source.heads, end),
        heads_(source.heads),
        bytes_ahead_(source.weight_lookup ? 0 : kBytesAhead),
        of_all_heads_(source.heads, /*are_adjacent=*/!source.weight_lookup),
        levels_(static_cast<const Lane*>(source.levels)),
        of_levels_(source.lookup, source.entries, source.heads, end) {}

  // Raises each head's level to its logits. A NaN is left to show in its exponential.
  TPS_INLINE void Raise(Span entries, Span heads, Lane* levels) {
    const int64_t* own = places.Of(entries);
    const Bounded<V, Lane> logits = all;
    LanesOf(heads).Reduce(
        entries.size(), Splat<V>(Limits<Lane>::kLowest),
        [](V level, V logit) { return Lanes<V>::Max(level, logit); },
        [=](int64_t at, int64_t head) { return logits.At(own[at] + heads.start + head); },
        [=](V level, int64_t head) {
          Store(Lanes<V>::Max(Load<V>(levels + head), level), levels + head);
        });
  }

  // Writes [entries, heads], and up to a vector more. With `levels`, one for each of these heads,
  // or with the source's, it writes exp(weight - level).
  TPS_INLINE void Pack(Span entries, Span heads, const Lane* levels, Lane* out) {
    const HeadLanes<V> lanes = LanesOf(heads);
    if (!levels && !levels_) {
      return Copy(lanes, entries, heads, out, [](V weight, int64_t, int64_t) { return weight; });
    }
    const auto gap = [](V logit, V level) { return logit == level ? V{} : logit - level; };
    if (levels && lanes.shares()) {
      const V level = lanes.Repeat(levels);
      const auto share = [=](V logit, int64_t, int64_t) __attribute__((always_inline)) {
        return Lanes<V>::ExpOfNonPositive(gap(logit, level));
      };
      return Copy(lanes, entries, heads, out, share);
    }
    if (levels) {
      Copy(lanes, entries, heads, out,
           [=](V logit, int64_t, int64_t head) { return gap(logit, Load<V>(levels + head)); });
    } else {
      const Lane* first = levels_ + heads.start;
      const int64_t* own = of_levels_.Of(entries);
      Copy(Apart(heads), entries, heads, out, [=](V logit, int64_t at, int64_t head) {
        const Lane* later = first + head + own[at + Places::kAhead];
        Prefetch(later, 0);
        Prefetch(later, sizeof(V) - 1);
        return gap(logit, Load<V>(first + head + own[at]));
      });
    }
    for (int64_t at = 0; at < entries.size() * heads.size(); at += kLanes<V>) {
      Store(Lanes<V>::ExpOfNonPositive(Load<V>(out + at)), out + at);
    }
  }

  const Bounded<V, Lane> all;
  Places places;

 private:
  static TPS_INLINE HeadLanes<V> Apart(Span heads) {
    return HeadLanes<V>(heads.size(), /*are_adjacent=*/false);
  }

  TPS_INLINE HeadLanes<V> LanesOf(Span heads) const {
    return heads.size() == heads_ ? of_all_heads_ : Apart(heads);
  }

  template <class Change>
  TPS_INLINE void Copy(const HeadLanes<V>& lanes, Span entries, Span heads, Lane* out,
                       Change change) {
    const int64_t* own = places.Of(entries);
    const Bounded<V, Lane> weights = all;
    const int64_t ahead = bytes_ahead_;
    lanes.ForEachHead([&](int64_t head) __attribute__((always_inline)) {
      lanes.ForEach(entries.size(), [&](int64_t at) __attribute__((always_inline)) {
        const int64_t place = own[at] + heads.start + head;
        Prefetch(weights.data + place, ahead);
        Store(change(weights.At(place), at, head), out + at * heads.size() + head);
      });
    });
  }

  int64_t heads_;
  int64_t bytes_ahead_;  // among scattered rows, the core's own prefetcher falls behind
  HeadLanes<V> of_all_heads_;
  const Lane* levels_;
  Places of_levels_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_WEIGHTS_H_
