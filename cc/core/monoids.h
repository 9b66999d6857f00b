// What reductions keep while they run. A monoid has a State, its Identity, a Lift from one row and
// a Combine that is associative and commutative, so kernels may cut and order the work as they
// like. None subtracts a row that it added: a result depends on its own rows alone.

#ifndef TPS_CORE_MONOIDS_H_
#define TPS_CORE_MONOIDS_H_

#include <type_traits>

#include "cc/core/inline.h"
#include "cc/core/lanes.h"

namespace tps {

template <class V>
struct Row {
  V value;
  V weight;
  V position;
};

template <class V, int kCount>
struct Fields {
  V at[kCount];
};

template <class V, int kCount>
struct Monoid {
  using State = Fields<V, kCount>;
  static constexpr int kFields = kCount;
  static constexpr bool kReadsRows = true;
  static constexpr bool kReadsWeights = false;
  static constexpr bool kReadsPositions = false;
  // A bit for each field that has the same value in every column.
  static constexpr unsigned kUniformFields = 0;
  static TPS_INLINE State Identity() { return {}; }
};

// For gradients that need no summary of the group.
template <class V>
struct Nothing : Monoid<V, 1> {
  using State = Fields<V, 1>;
  static constexpr bool kReadsRows = false;
  static TPS_INLINE State Lift(Row<V>) { return {}; }
  static TPS_INLINE State Combine(State, State) { return {}; }
};

template <class V, int kCount>
struct Additive : Monoid<V, kCount> {
  using State = Fields<V, kCount>;
  static TPS_INLINE State Combine(State a, State b) {
    TPS_UNROLL
    for (int field = 0; field < kCount; ++field) a.at[field] += b.at[field];
    return a;
  }
};

template <class V>
struct Total : Additive<V, 1> {
  static TPS_INLINE Fields<V, 1> Lift(Row<V> row) { return {row.value}; }
};

// The totals of the high and low halves of 64-bit integers, whose own total may not fit.
template <class V>
struct SplitTotal : Additive<V, 2> {
  static TPS_INLINE Fields<V, 2> Lift(Row<V> row) {
    return {row.value >> 32, row.value & 0xffffffff};
  }
};

// Σwx, and Σw or Σw².
template <class V, bool kSquared>
struct WeightedTotal : Additive<V, 2> {
  static constexpr bool kReadsWeights = true;
  static constexpr unsigned kUniformFields = 0b10;
  static TPS_INLINE Fields<V, 2> Lift(Row<V> row) {
    return {row.weight * row.value, kSquared ? row.weight * row.weight : row.weight};
  }
};

template <class V>
struct Product : Monoid<V, 1> {
  using State = Fields<V, 1>;
  static TPS_INLINE State Identity() { return {Splat<V>(1)}; }
  static TPS_INLINE State Lift(Row<V> row) { return {row.value}; }
  static TPS_INLINE State Combine(State a, State b) { return {a.at[0] * b.at[0]}; }
};

// The order of max, or of min. A NaN beats every number and ties with another NaN.
template <class V, bool kMax>
struct Order {
  using Bounds = Limits<ElementOf<V>>;
  static TPS_INLINE V Worst() { return Splat<V>(kMax ? Bounds::kLowest : Bounds::kHighest); }
  static TPS_INLINE V Best(V a, V b) {
    const V best = kMax ? Lanes<V>::Max(a, b) : Lanes<V>::Min(a, b);
    return b != b ? b : best;
  }
  // Whether `a` beats `b` or ties with it.
  static TPS_INLINE auto Reaches(V a, V b) { return (kMax ? a >= b : a <= b) | (a != a); }
};

template <class V, bool kMax>
struct Extreme : Monoid<V, 1> {
  using State = Fields<V, 1>;
  using By = Order<V, kMax>;
  static TPS_INLINE State Identity() { return {By::Worst()}; }
  static TPS_INLINE State Lift(Row<V> row) { return {row.value}; }
  static TPS_INLINE State Combine(State a, State b) { return {By::Best(a.at[0], b.at[0])}; }
};

// The extreme, and how many rows reach it.
template <class V, bool kMax>
struct CountedExtreme : Monoid<V, 2> {
  using State = Fields<V, 2>;
  using By = Order<V, kMax>;
  static TPS_INLINE State Identity() { return {By::Worst(), V{}}; }
  static TPS_INLINE State Lift(Row<V> row) { return {row.value, Splat<V>(1)}; }
  static TPS_INLINE State Combine(State a, State b) {
    const auto a_stays = By::Reaches(a.at[0], b.at[0]), b_stays = By::Reaches(b.at[0], a.at[0]);
    const V ties = a_stays ? a.at[1] : V{};
    return {a_stays ? a.at[0] : b.at[0], b_stays ? ties + b.at[1] : ties};
  }
};

// The extreme, and the first position that reaches it.
template <class V, bool kMax>
struct PlacedExtreme : Monoid<V, 2> {
  using State = Fields<V, 2>;
  using By = Order<V, kMax>;
  static constexpr bool kReadsPositions = true;
  static TPS_INLINE V Nowhere() { return Splat<V>(1LL << 62); }
  static TPS_INLINE State Identity() { return {By::Worst(), Nowhere()}; }
  static TPS_INLINE State Lift(Row<V> row) { return {row.value, row.position}; }
  static TPS_INLINE State Combine(State a, State b) {
    const auto a_stays = By::Reaches(a.at[0], b.at[0]), b_stays = By::Reaches(b.at[0], a.at[0]);
    const V from_a = a_stays ? a.at[1] : Nowhere(), from_b = b_stays ? b.at[1] : Nowhere();
    return {a_stays ? a.at[0] : b.at[0], from_a < from_b ? from_a : from_b};
  }
};

// Of several groups that share a row, the weakest extreme and the sum of the shares that go with
// it. The row beats none of their extremes, so it can tie with the weakest only.
template <class V, bool kMax>
struct WeakestExtreme : Monoid<V, 2> {
  using State = Fields<V, 2>;
  using By = Order<V, kMax>;
  static TPS_INLINE State Identity() { return {Splat<V>(By::Bounds::kNan), V{}}; }
  static TPS_INLINE State Combine(State a, State b) {
    const auto a_stays = By::Reaches(b.at[0], a.at[0]), b_stays = By::Reaches(a.at[0], b.at[0]);
    const V shares = a_stays ? a.at[1] : V{};
    return {a_stays ? a.at[0] : b.at[0], b_stays ? shares + b.at[1] : shares};
  }
};

// A pivot (one of the rows), the mean less the pivot, Σ(x - mean)² and the count. Chan's update
// alone would round the mean to the spacing of the data, which ruins a small spread about a large
// mean.
template <class V>
struct Moments : Monoid<V, 4> {
  using State = Fields<V, 4>;
  static constexpr unsigned kUniformFields = 0b1000;
  static TPS_INLINE State Lift(Row<V> row) {
    return {row.value, V{}, row.value - row.value /* NaN unless finite */, Splat<V>(1)};
  }
  static TPS_INLINE State Combine(State a, State b) {
    const V pivot = a.at[3] == V{} ? b.at[0] : a.at[0];
    const V count = a.at[3] + b.at[3];
    const V share = b.at[3] / (count == V{} ? Splat<V>(1) : count);
    const V delta = (b.at[0] - pivot) + (b.at[1] - a.at[1]);
    const V step = delta * share;
    return {pivot, a.at[1] + step, a.at[2] + b.at[2] + step * a.at[3] * delta, count};
  }
};

// The weighted mean in two parts, Σw(x - mean)² and Σw. A row of little weight may lie anywhere, so
// none can be the pivot: the mean moves from the heavier side, and keeps its rounding error. With
// negative weights a part might have no mean, so they give NaN.
template <class V>
struct WeightedMoments : Monoid<V, 4> {
  using State = Fields<V, 4>;
  static constexpr bool kReadsWeights = true;
  static constexpr unsigned kUniformFields = 0b1000;
  static TPS_INLINE State Lift(Row<V> row) {
    const V weight = row.weight < V{} ? Splat<V>(Limits<ElementOf<V>>::kNan) : row.weight;
    return {row.value, V{}, row.value - row.value /* NaN unless finite */, weight};
  }
  static TPS_INLINE State Combine(State a, State b) {
    const auto b_leads = b.at[3] > a.at[3];
    const V total = a.at[3] + b.at[3];
    const V share = (b_leads ? a.at[3] : b.at[3]) / (total == V{} ? Splat<V>(1) : total);
    const V delta = (b.at[0] - a.at[0]) + (b.at[1] - a.at[1]), step = delta * share;
    const V pivot = b_leads ? b.at[0] : a.at[0], offset = b_leads ? b.at[1] - step : a.at[1] + step;
    const V mean = pivot + offset;
    const V squares = a.at[2] + b.at[2] + step * (b_leads ? b.at[3] : a.at[3]) * delta;
    return {mean, offset - (mean - pivot), squares, total};
  }
};

// The line slope · (x - pivot) + offset. A sum keeps the steeper line's pivot, so that moving the
// other one there costs no more precision than the two terms had.
template <class V>
struct Line : Monoid<V, 3> {
  using State = Fields<V, 3>;
  static TPS_INLINE V At(State line, V x) { return line.at[0] * (x - line.at[1]) + line.at[2]; }
  static TPS_INLINE State Combine(State a, State b) {
    const V pivot = Lanes<V>::MinusAbs(b.at[0]) < Lanes<V>::MinusAbs(a.at[0]) ? b.at[1] : a.at[1];
    return {a.at[0] + b.at[0], pivot, At(a, pivot) + At(b, pivot)};
  }
};

// The curvature c, a pivot, and the slope and height there of c · (x - pivot)² + ...; sums keep a
// pivot as those of lines do.
template <class V>
struct Parabola : Monoid<V, 4> {
  using State = Fields<V, 4>;
  static TPS_INLINE V Slope(State curve, V x) {
    return (curve.at[0] + curve.at[0]) * (x - curve.at[1]) + curve.at[2];
  }
  static TPS_INLINE V At(State curve, V x) {
    return (curve.at[0] * (x - curve.at[1]) + curve.at[2]) * (x - curve.at[1]) + curve.at[3];
  }
  static TPS_INLINE State Combine(State a, State b) {
    const V pivot = Lanes<V>::MinusAbs(b.at[0]) < Lanes<V>::MinusAbs(a.at[0]) ? b.at[1] : a.at[1];
    return {a.at[0] + b.at[0], pivot, Slope(a, pivot) + Slope(b, pivot),
            At(a, pivot) + At(b, pivot)};
  }
};

// exp(-|a - b|), and 1 for equal infinities.
template <class V>
TPS_INLINE V Decay(V a, V b) {
  return Lanes<V>::ExpOfNonPositive(a == b ? V{} : Lanes<V>::MinusAbs(a - b));
}

// A level, and then sums that are each scaled by exp(-level). Forward they move to the greater of
// two levels and backward to the lesser: either way a sum only shrinks, so none overflows.
template <class V, int kCount, bool kForward>
struct Leveled : Monoid<V, kCount> {
  using State = Fields<V, kCount>;
  using Bounds = Limits<ElementOf<V>>;
  static TPS_INLINE State Identity() {
    return {Splat<V>(kForward ? Bounds::kLowest : Bounds::kHighest)};
  }
  static TPS_INLINE State Combine(State a, State b) {
    const V decay = Decay(a.at[0], b.at[0]);
    const auto b_leads = kForward ? b.at[0] > a.at[0] : b.at[0] < a.at[0];
    State sum = {b_leads ? b.at[0] : a.at[0]};
    TPS_UNROLL
    for (int field = 1; field < kCount; ++field) {
      const V leader = b_leads ? b.at[field] : a.at[field];
      sum.at[field] = leader + decay * (b_leads ? a.at[field] : b.at[field]);
    }
    return sum;
  }
};

// The greatest row m, and Σexp(x - m).
template <class V>
struct Exponentials : Leveled<V, 2, true> {
  static TPS_INLINE Fields<V, 2> Lift(Row<V> row) { return {row.value, Splat<V>(1)}; }
};

// The greatest logit m, Σexp(w - m) and Σexp(w - m) · x.
template <class V>
struct Attended : Leveled<V, 3, true> {
  static constexpr unsigned kUniformFields = 0b011;
  static constexpr bool kReadsWeights = true;
  static TPS_INLINE Fields<V, 3> Lift(Row<V> row) { return {row.weight, Splat<V>(1), row.value}; }
};

// Two monoids side by side: the fields of the first, then those of the second.
template <class V, class First, class Second>
struct Both : Monoid<V, First::kFields + Second::kFields> {
  using State = Fields<V, First::kFields + Second::kFields>;
  static constexpr unsigned kUniformFields = First::kUniformFields | Second::kUniformFields
                                                                         << First::kFields;

  template <class M, int kStart>
  static TPS_INLINE typename M::State Part(State state) {
    typename M::State part;
    TPS_UNROLL
    for (int field = 0; field < M::kFields; ++field) part.at[field] = state.at[kStart + field];
    return part;
  }
  static TPS_INLINE State Join(typename First::State a, typename Second::State b) {
    State state;
    TPS_UNROLL
    for (int field = 0; field < First::kFields; ++field) state.at[field] = a.at[field];
    TPS_UNROLL
    for (int field = 0; field < Second::kFields; ++field) {
      state.at[First::kFields + field] = b.at[field];
    }
    return state;
  }

  static TPS_INLINE State Identity() { return Join(First::Identity(), Second::Identity()); }
  static TPS_INLINE State Lift(Row<V> row) { return Join(First::Lift(row), Second::Lift(row)); }
  static TPS_INLINE State Combine(State a, State b) {
    constexpr int kSecond = First::kFields;
    return Join(First::Combine(Part<First, 0>(a), Part<First, 0>(b)),
                Second::Combine(Part<Second, kSecond>(a), Part<Second, kSecond>(b)));
  }
};

template <class V>
using Statistics =
    Both<V, Both<V, Total<V>, Extreme<V, false>>, Both<V, Extreme<V, true>, Moments<V>>>;

// Where the fields of the monoid Part start among those of Whole. Negative if it is no part.
template <class Whole, class Part>
constexpr int kFirstField = std::is_same_v<Whole, Part> ? 0 : -1000;
template <class V, class First, class Second, class Part>
constexpr int kFirstField<Both<V, First, Second>, Part> =
    kFirstField<First, Part> >= 0 ? kFirstField<First, Part>
                                  : First::kFields + kFirstField<Second, Part>;

}  // namespace tps

#endif  // TPS_CORE_MONOIDS_H_
