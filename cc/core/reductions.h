// Each reduction, once, for scalar and vector code alike.
//
// Forward, a group's rows are combined in the monoid Forward, and Finish gives the result.
// Backward, they are combined in Summary, and Seed turns that and the upstream gradient into the
// group's message. The messages of all the groups that hold a row are combined in Message, and
// Gradient gives the row's gradient. WeightGradient gives each column's part of the weight's.
// Finish is not used for a group with no rows.

#ifndef TPS_CORE_REDUCTIONS_H_
#define TPS_CORE_REDUCTIONS_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/dtype.h"
#include "cc/core/lanes.h"
#include "cc/core/monoids.h"

namespace tps {

// The last three need no arithmetic on the data: each backend answers them from the bounds.
enum class Reduction {
  kSum,
  kMean,
  kSqrtN,
  kProd,
  kMin,
  kMax,
  kArgMin,
  kArgMax,
  kVar,
  kStd,
  kLogSumExp,
  kAttention,
  kFirst,
  kLast,
  kCount,
};

// In the order of Reduction. SavedModels store these names.
inline constexpr const char* kReductionNames[] = {
    "sum", "mean", "sqrt_n",    "prod",      "min",   "max",  "argmin", "argmax",
    "var", "std",  "logsumexp", "attention", "first", "last", "count"};

template <class V>
struct Group {
  V count;
  V empty;
};

template <class V>
struct Sum {
  using Forward = Total<V>;
  using Summary = Nothing<V>;
  using Message = Additive<V, 1>;
  using State = Fields<V, 1>;
  static TPS_INLINE V Finish(State total, Group<V>) { return total.at[0]; }
  static TPS_INLINE State Seed(State, V upstream, V /*count*/) { return {upstream}; }
  static TPS_INLINE V Gradient(State message, Row<V>) { return message.at[0]; }
};

template <class V>
struct Mean : Sum<V> {
  using State = Fields<V, 1>;
  static TPS_INLINE V Finish(State total, Group<V> group) {
    return Lanes<V>::Quotient(total.at[0], group.count);
  }
  static TPS_INLINE State Seed(State, V upstream, V count) { return {upstream / count}; }
};

template <class V>
struct SplitMean {
  using Forward = SplitTotal<V>;
  static TPS_INLINE V Finish(Fields<V, 2> total, Group<V> group) {
    // Long division. The low total is unsigned, so carry its overflow before dividing.
    const V one = Splat<V>(1), count = group.count;
    const V high = total.at[0] + ((total.at[1] >> 32) & 0xffffffff);
    V quotient = Lanes<V>::Quotient(high, count);
    quotient = quotient * count > high ? quotient - one : quotient;
    const V rest = ((high - quotient * count) << 32) + (total.at[1] & 0xffffffff);
    const V low = Lanes<V>::Quotient(rest, count);
    const V floor = quotient * Splat<V>(1LL << 32) + low;
    const V toward_zero = low * count == rest ? V{} : one;
    return floor + (floor < V{} ? toward_zero : V{});
  }
};

template <class V>
struct SqrtN : Sum<V> {
  using State = Fields<V, 1>;
  static TPS_INLINE V Finish(State total, Group<V> group) {
    return total.at[0] / Lanes<V>::Sqrt(group.count);
  }
  static TPS_INLINE State Seed(State, V upstream, V count) {
    return {upstream / Lanes<V>::Sqrt(count)};
  }
};

template <class V>
struct WeightedSum : Sum<V> {
  using Forward = WeightedTotal<V, false>;
  using State = Fields<V, 1>;
  static TPS_INLINE V Finish(Fields<V, 2> total, Group<V>) { return total.at[0]; }
  static TPS_INLINE V Gradient(State message, Row<V> row) { return message.at[0] * row.weight; }
  static TPS_INLINE V WeightGradient(State message, Row<V> row) {
    return message.at[0] * row.value;
  }
};

// Σwx over Σw, or over √Σw².
template <class V, bool kSquared>
struct WeightedQuotient {
  using Forward = WeightedTotal<V, kSquared>;
  using Summary = Forward;
  using Message = Additive<V, 2>;
  using State = Fields<V, 2>;
  static TPS_INLINE V Divisor(State total) {
    return kSquared ? Lanes<V>::Sqrt(total.at[1]) : total.at[1];
  }
  static TPS_INLINE V Finish(State total, Group<V> group) {
    return total.at[1] == V{} ? group.empty : total.at[0] / Divisor(total);
  }
  static TPS_INLINE State Seed(State total, V upstream, V /*count*/) {
    const V scale = upstream / Divisor(total);
    const auto empty = total.at[1] == V{};
    return {empty ? V{} : scale, empty ? V{} : scale * (total.at[0] / total.at[1])};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) { return message.at[0] * row.weight; }
  static TPS_INLINE V WeightGradient(State message, Row<V> row) {
    return message.at[0] * row.value - (kSquared ? message.at[1] * row.weight : message.at[1]);
  }
};

// A row's gradient is the product of the others, which no message could carry without a division.
// Backends find it from prefix and suffix products.
template <class V>
struct Prod {
  using Forward = Product<V>;
  static TPS_INLINE V Finish(Fields<V, 1> product, Group<V>) { return product.at[0]; }
};

template <class V, bool kMax>
struct MinOrMax {
  using Forward = Extreme<V, kMax>;
  using Summary = CountedExtreme<V, kMax>;
  using Message = WeakestExtreme<V, kMax>;
  using State = Fields<V, 2>;
  static TPS_INLINE V Finish(Fields<V, 1> extreme, Group<V>) { return extreme.at[0]; }
  static TPS_INLINE State Seed(State extreme, V upstream, V /*count*/) {
    return {extreme.at[0], upstream / extreme.at[1]};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) {
    return Order<V, kMax>::IfTied(row.value, message.at[0], message.at[1], V{});
  }
};

template <class V, bool kMax>
struct ArgMinOrMax {
  using Forward = PlacedExtreme<V, kMax>;
  static TPS_INLINE V Finish(Fields<V, 2> extreme, Group<V>) { return extreme.at[1]; }
};

template <class V, bool kRoot>
struct VarOrStd {
  using Forward = Moments<V>;
  using Summary = Forward;
  using Message = Line<V>;
  static TPS_INLINE V Finish(Fields<V, 4> moments, Group<V> group) {
    const V variance = moments.at[2] / group.count;
    return kRoot ? Lanes<V>::Sqrt(variance) : variance;
  }
  static TPS_INLINE Fields<V, 3> Seed(Fields<V, 4> moments, V upstream, V count) {
    const V deviation = Lanes<V>::Sqrt(moments.at[2] / count);
    const V std_slope = deviation == V{} ? V{} : upstream / (count * deviation);
    const V slope = kRoot ? std_slope : (upstream + upstream) / count;
    const V mean = moments.at[0] + moments.at[1];
    const V rounding = (mean - moments.at[0]) - moments.at[1];
    return {slope, mean, slope * rounding};
  }
  static TPS_INLINE V Gradient(Fields<V, 3> line, Row<V> row) {
    return Line<V>::At(line, row.value);
  }
};

template <class V>
struct LogSumExp {
  using Forward = Exponentials<V>;
  using Summary = Forward;
  using Message = Leveled<V, 2, false>;
  using State = Fields<V, 2>;
  static TPS_INLINE V Finish(State sum, Group<V>) {
    return sum.at[0] + Lanes<V>::LogOfAtLeastOne(sum.at[1]);
  }
  // The level is -inf for a group of only -inf. A NaN among them shows in the sum, and is kept.
  static TPS_INLINE State Seed(State sum, V upstream, V /*count*/) {
    const V lowest = Splat<V>(Limits<ElementOf<V>>::kLowest);
    return {sum.at[0], (sum.at[0] == lowest ? V{} : upstream) / sum.at[1]};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) {
    return message.at[1] * Decay(row.value, message.at[0]);
  }
};

template <class V>
struct Attention {
  using Forward = Attended<V>;
  using Summary = Forward;
  using Message = Leveled<V, 3, false>;
  using State = Fields<V, 3>;
  static TPS_INLINE auto IsEmpty(State sum) {
    // Adding the sum keeps a NaN logit from passing for -inf.
    return sum.at[0] + sum.at[1] == Splat<V>(Limits<ElementOf<V>>::kLowest);
  }
  static TPS_INLINE V Finish(State sum, Group<V> group) {
    return IsEmpty(sum) ? group.empty : sum.at[2] / sum.at[1];
  }
  static TPS_INLINE State Seed(State sum, V upstream, V /*count*/) {
    const V scale = upstream / sum.at[1];
    const auto empty = IsEmpty(sum);
    return {sum.at[0], empty ? V{} : scale, empty ? V{} : scale * (sum.at[2] / sum.at[1])};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) {
    return message.at[1] * Decay(row.weight, message.at[0]);
  }
  static TPS_INLINE V WeightGradient(State message, Row<V> row) {
    return (message.at[1] * row.value - message.at[2]) * Decay(row.weight, message.at[0]);
  }
};

template <class V>
using WeightedMean = WeightedQuotient<V, false>;
template <class V>
using WeightedSqrtN = WeightedQuotient<V, true>;
template <class V>
using Min = MinOrMax<V, false>;
template <class V>
using Max = MinOrMax<V, true>;
template <class V>
using ArgMin = ArgMinOrMax<V, false>;
template <class V>
using ArgMax = ArgMinOrMax<V, true>;
template <class V>
using Var = VarOrStd<V, false>;
template <class V>
using Std = VarOrStd<V, true>;

// A reduction with the types that it reads, computes in and writes.
template <template <class> class Over, class InputType, class AccumulatorType,
          class ResultType = InputType>
struct Recipe {
  template <class V>
  using On = Over<V>;
  using Input = InputType;
  using Accumulator = AccumulatorType;
  using Result = ResultType;
};

template <class Recipe, class = void>
constexpr bool kHasMessage = false;
template <class Recipe>
constexpr bool kHasMessage<Recipe, std::void_t<typename Recipe::template On<float>::Message>> =
    kIsFloat<typename Recipe::Input>;

// Calls visit(Recipe) for a reduction of data of type T. It calls nothing if there is none.
template <class T, class Visitor>
inline __attribute__((always_inline)) void VisitRecipe(Reduction reduction, bool weighted,
                                                       Visitor visit) {
  using R = Reduction;
  if constexpr (kIsFloat<T>) {
    using A = Real<T>;
    if (weighted) {
      if (reduction == R::kSum) visit(Recipe<WeightedSum, T, A>{});
      if (reduction == R::kMean) visit(Recipe<WeightedMean, T, A>{});
      if (reduction == R::kSqrtN) visit(Recipe<WeightedSqrtN, T, A>{});
      if (reduction == R::kAttention) visit(Recipe<Attention, T, A>{});
      return;
    }
    if (reduction == R::kSum) visit(Recipe<Sum, T, A>{});
    if (reduction == R::kMean) visit(Recipe<Mean, T, A>{});
    if (reduction == R::kSqrtN) visit(Recipe<SqrtN, T, A>{});
    if (reduction == R::kProd) visit(Recipe<Prod, T, A>{});
    if (reduction == R::kMin) visit(Recipe<Min, T, A>{});
    if (reduction == R::kMax) visit(Recipe<Max, T, A>{});
    // A float64 holds every value and every position exactly.
    if (reduction == R::kArgMin) visit(Recipe<ArgMin, T, double, int64_t>{});
    if (reduction == R::kArgMax) visit(Recipe<ArgMax, T, double, int64_t>{});
    if (reduction == R::kVar) visit(Recipe<Var, T, A>{});
    if (reduction == R::kStd) visit(Recipe<Std, T, A>{});
    if (reduction == R::kLogSumExp) visit(Recipe<LogSumExp, T, A>{});
  } else if (!weighted) {
    constexpr bool kWide = sizeof(T) == 8;
    // Sums and products wrap, so their low bits depend on neither the sign nor the high bits.
    using Unsigned = std::make_unsigned_t<T>;
    using Wrapping = std::conditional_t<kWide, uint64_t, uint32_t>;
    using Ordered = std::conditional_t<(sizeof(T) < 4), int32_t, T>;
    using Long = std::conditional_t<kWide, T, int64_t>;
    if (reduction == R::kSum) visit(Recipe<Sum, Unsigned, Wrapping>{});
    if (reduction == R::kProd) visit(Recipe<Prod, Unsigned, Wrapping>{});
    if (reduction == R::kMin) visit(Recipe<Min, T, Ordered>{});
    if (reduction == R::kMax) visit(Recipe<Max, T, Ordered>{});
    if (reduction == R::kArgMin) visit(Recipe<ArgMin, T, Long, int64_t>{});
    if (reduction == R::kArgMax) visit(Recipe<ArgMax, T, Long, int64_t>{});
    if (reduction == R::kMean) {
      visit(std::conditional_t<kWide, Recipe<SplitMean, T, T>, Recipe<Mean, T, int64_t>>{});
    }
  }
}

}  // namespace tps

#endif  // TPS_CORE_REDUCTIONS_H_
