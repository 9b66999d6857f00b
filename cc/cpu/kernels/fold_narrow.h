// Folds with vectors along the rows, for rows that are narrower than a vector.

#ifndef TPS_CPU_KERNELS_FOLD_NARROW_H_
#define TPS_CPU_KERNELS_FOLD_NARROW_H_

#include "cc/cpu/kernels/shuffles.h"
#include "cc/cpu/kernels/states.h"
#include "cc/cpu/kernels/usual.h"

namespace tps::cpu {
namespace {

template <class Monoid, class T>
class NarrowFold {
 public:
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    if constexpr (kIsCheap) {
      const int64_t width = source.width;
      const int64_t rows = groups.count ? groups.ends[groups.count - 1] - groups.starts[0] : 0;
      if (kLanes<V> % width == 0 && rows * width < kMostShortSteps * kStep * groups.count)
        return EachGroup</*kIsLean=*/true>(source, groups, longest, out);
    }
    EachGroup<false>(source, groups, longest, out);
  }

 private:
  using V = VectorOf<Monoid>;
  using State = typename Monoid::State;
  using Weight = LaneOf<V>;
  using Integers = IntegersLike<V>;
  using Lane = LaneOf<Integers>;
  using Pattern = LanePattern<V>;

  // A step takes so many elements that most short groups need one, whatever their length. A loop
  // whose count varied from group to group would spend most of its time on mispredictions.
  static constexpr int kVectors = Monoid::kFields == 1 ? Greatest(1, 64 / kVectorBytes) : 1;
  static constexpr int kStep = kVectors * kLanes<V>;
  // With the cheapest monoids, masks are most of the work. So steps within a group have none, and
  // short groups of rows that fill a vector have a lean copy of the loop, with a constant stride.
  static constexpr bool kIsCheap = Monoid::kFields == 1 && !Monoid::kReadsWeights &&
                                   !Monoid::kReadsPositions && kIsUsual<Monoid, T>;
  static constexpr int64_t kMostShortSteps = 6;

  template <bool kIsLean>
  static void EachGroup(const Source& source, Bounds groups, int64_t longest, States out) {
    const int64_t width = source.width, together = RowsPerVector(kLanes<V>, width);
    const NarrowFold fold(source, kIsLean ? kLanes<V> : together * width);
    // Halving needs each row in a power of two of lanes, so other widths get gaps for its time.
    const Lane columns = width, slot = kLanes<V> / together;
    const bool has_gaps = !kIsLean && kPermutesFast && slot != columns;
    const Integers apart = Pattern::Rows(slot) * columns + Pattern::Columns(slot);
    const Integers closed = Pattern::Rows(width) * slot + Pattern::Columns(width);
    for (int64_t first = 0; first < groups.count; first += together) {
      State states[kLanes<V>];
      for (int64_t at = 0; at < together; ++at) {
        const int64_t group = Least(first + at, groups.count - 1);
        const int64_t start = groups.starts[group], length = groups.ends[group] - start;
        const State sum = fold.template Lanewise < kIsCheap &&
                          !kIsLean > (start * width, length > longest ? 0 : length * width);
        Assign(sum, states[at]);
        if (has_gaps) Assign(Pick(sum, apart), states[at]);
      }
      Halve<kLanes<V> / 2>(states, together);
      StoreState(has_gaps ? Pick(states[0], closed) : states[0], out, first * width);
    }
  }

  TPS_INLINE NarrowFold(const Source& source, int64_t stride)
      : stride_(stride),
        data_(static_cast<const T*>(source.data)),
        weights_(static_cast<const Weight*>(source.weights)),
        padded_data_(data_, source.size),
        padded_weights_(Monoid::kReadsWeights ? weights_ : nullptr, source.size) {}

  // Folds `count` elements from `at`, each into the lane that it is loaded to. Lanes past the
  // stride end up with any state.
  template <bool kHasWholeSteps>
  TPS_INLINE State Lanewise(int64_t at, int64_t count) const {
    State sum = Monoid::Identity();
    const auto step = [&](bool replaces) __attribute__((always_inline)) {
      const T* values = padded_data_(data_ + at);
      reads_.Fetch(values);
#pragma GCC unroll 4
      for (int k = 0; k < kVectors; ++k) {
        const int64_t lane = k * stride_;
        Row<V> row = {Load<V>(values + lane), V{}, V{}};
        if constexpr (Monoid::kReadsWeights) {
          row.weight = Load<V>(padded_weights_(weights_ + at) + lane);
        }
        if constexpr (Monoid::kReadsPositions) row.position = Iota<V>() + Splat<V>(at + lane);
        const auto keep = Iota<Integers>() + Lane(lane) < Lane(count);
        const State next = Choose(keep, Monoid::Lift(row), Monoid::Identity());
        replaces ? Assign(next, sum) : Assign(Monoid::Combine(sum, next), sum);
      }
      at += kVectors * stride_;
      count -= kVectors * stride_;
    };
    // A costly state is spared its combine with the identity. With weights that turns -0 into 0.
    step(/*replaces=*/kVectors == 1 && Monoid::kFields > 1 && !Monoid::kReadsWeights);
    while (count > 0) {
      if constexpr (kHasWholeSteps) {
        for (const int64_t size = kVectors * stride_; count > size; at += size, count -= size) {
          sum = Monoid::Combine(sum, WholeStep(at));
        }
      }
      step(false);
    }
    return sum;
  }

  TPS_INLINE State WholeStep(int64_t at) const {
    const T* values = padded_data_(data_ + at);
    reads_.Fetch(values);
    State sum = Monoid::Lift({Load<V>(values), V{}, V{}});
#pragma GCC unroll 4
    for (int k = 1; k < kVectors; ++k) {
      sum = Monoid::Combine(sum, Monoid::Lift({Load<V>(values + k * stride_), V{}, V{}}));
    }
    return sum;
  }

  // Turns a vector per group into one vector of all the groups, side by side. Each combine serves
  // several groups at once, where a horizontal reduction would take log(lanes) of them per group.
  template <int kUnit>
  static TPS_INLINE void Halve(State* states, int64_t count) {
    constexpr auto kAllLanes = EachLane<V>{};
    count /= 2;
    for (int64_t at = 0; at < count; ++at) {
      State even, odd;
#pragma GCC unroll 4
      for (int field = 0; field < Monoid::kFields; ++field) {
        const V a = states[at].at[field], b = states[at + count].at[field];
        even.at[field] = Interleave<kUnit, false>(a, b, kAllLanes);
        odd.at[field] = Interleave<kUnit, true>(a, b, kAllLanes);
      }
      Assign(Monoid::Combine(even, odd), states[at]);
    }
    if constexpr (kUnit > 1) Halve<kUnit / 2>(states, count);
  }

  int64_t stride_;
  const T* data_;
  const Weight* weights_;
  Padded<T, kStep> padded_data_;
  Padded<Weight, kStep> padded_weights_;
  const Lookahead reads_ = Lookahead::OfReads();
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_FOLD_NARROW_H_
