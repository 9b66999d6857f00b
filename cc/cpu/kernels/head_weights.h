// The weights of some heads of some entries, packed so that vectors run over entries × heads.

#ifndef TPS_CPU_KERNELS_HEAD_WEIGHTS_H_
#define TPS_CPU_KERNELS_HEAD_WEIGHTS_H_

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
        levels_(static_cast<const Lane*>(source.levels)),
        of_levels_(source.lookup, source.entries, source.heads, end) {}

  // Raises each head's level to its logits. A NaN is left to show in its exponential.
  TPS_INLINE void Raise(Span entries, Span heads, Lane* levels) {
    const int64_t* own = places.Of(entries);
    const Bounded<V, Lane> logits = all;
    for (int64_t head = heads.start; head < heads.end; head += kLanes<V>, levels += kLanes<V>) {
      V level = Load<V>(levels);
      for (int64_t at = 0; at < entries.size(); ++at) {
        level = Lanes<V>::Max(level, logits.At(own[at] + head));
      }
      Store(level, levels);
    }
  }

  // Writes [entries, heads], and up to a vector more. With `levels`, one for each of these heads,
  // or with the source's, it writes exp(weight - level).
  TPS_INLINE void Pack(Span entries, Span heads, const Lane* levels, Lane* out) {
    if (!levels && !levels_) {
      return Copy(entries, heads, out, [](V weight, int64_t, int64_t) { return weight; });
    }
    const auto gap = [](V logit, V level) { return logit == level ? V{} : logit - level; };
    if (levels) {
      Copy(entries, heads, out,
           [=](V logit, int64_t, int64_t head) { return gap(logit, Load<V>(levels + head)); });
    } else {
      const Lane* first = levels_ + heads.start;
      const int64_t* own = of_levels_.Of(entries);
      Copy(entries, heads, out, [=](V logit, int64_t at, int64_t head) {
        Prefetch<false>(first + head + own[at + Places::kAhead], 0);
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
  // An entry's last vector spills onto the next entry, so the last heads go first.
  template <class Change>
  TPS_INLINE void Copy(Span entries, Span heads, Lane* out, Change change) {
    const int64_t* own = places.Of(entries);
    const Bounded<V, Lane> weights = all;
    for (int64_t head = (heads.size() - 1) / kLanes<V> * kLanes<V>; head >= 0; head -= kLanes<V>) {
      Lane* to = out + head;
      for (int64_t at = 0; at < entries.size(); ++at, to += heads.size()) {
        Store(change(weights.At(own[at] + heads.start + head), at, head), to);
      }
    }
  }

  const Lane* levels_;
  Places of_levels_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_WEIGHTS_H_
