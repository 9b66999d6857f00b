// Each reduction, once: its row of the table, and its arithmetic for scalars and vectors alike.
//
// Forward, a group's rows are combined in the monoid Forward, and Finish gives the result.
// Backward, they are combined in Summary, and Seed turns that and the upstream gradient into the
// group's message. The messages of all the groups that hold a row are combined in Message, and
// Gradient gives the row's gradient. WeightGradient gives each column's part of the weight's.
// Finish is not used for a group with no rows. Unless kReadsCount, Finish and Seed get no count.

#ifndef TPS_CORE_REDUCTIONS_H_
#define TPS_CORE_REDUCTIONS_H_

#include <cstdint>
#include <type_traits>

#include "cc/core/dtype.h"
#include "cc/core/lanes.h"
#include "cc/core/monoids.h"
#include "cc/core/properties.h"

namespace tps {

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

inline constexpr int kReal = kFloat | kInteger, kAnyKind = kReal | kComplex | kBool;

// In the order of Reduction. The min and max of bools are `all` and `any`.
inline constexpr Properties kReductions[] = {
    {Reduction::kSum, "sum", Family::kFold, kReal | kComplex, Weights::kOptional, true},
    {Reduction::kMean, "mean", Family::kFold, kReal | kComplex, Weights::kOptional, true},
    {Reduction::kSqrtN, "sqrt_n", Family::kFold, kFloat | kComplex, Weights::kOptional, true},
    {Reduction::kProd, "prod", Family::kProduct, kReal},
    {Reduction::kMin, "min", Family::kFold, kReal | kBool},
    {Reduction::kMax, "max", Family::kFold, kReal | kBool},
    {Reduction::kArgMin, "argmin", Family::kPlace, kReal},
    {Reduction::kArgMax, "argmax", Family::kPlace, kReal},
    {Reduction::kVar, "var", Family::kFold, kFloat, Weights::kOptional},
    {Reduction::kStd, "std", Family::kFold, kFloat, Weights::kOptional},
    {Reduction::kLogSumExp, "logsumexp", Family::kFold, kFloat},
    {Reduction::kAttention, "attention", Family::kFold, kFloat, Weights::kRequired},
    {Reduction::kFirst, "first", Family::kPick, kAnyKind, Weights::kNever, true},
    {Reduction::kLast, "last", Family::kPick, kAnyKind, Weights::kNever, true},
    {Reduction::kCount, "count", Family::kCount, kReal | kBool},
};

static_assert(
    [] {
      int at = 0;
      for (const Properties& row : kReductions) {
        if (static_cast<int>(row.reduction) != at++) return false;
      }
      return true;
    }(),
    "kReductions must be in the order of Reduction");

inline const Properties& PropertiesOf(Reduction reduction) {
  return kReductions[static_cast<int>(reduction)];
}
inline Family FamilyOf(Reduction reduction) { return PropertiesOf(reduction).family; }
inline bool IsIndexValued(Reduction reduction) { return PropertiesOf(reduction).is_index(); }
inline bool IsLinear(Reduction reduction) { return PropertiesOf(reduction).linear; }

// For the family kPick: the entry that it takes of a group that has some.
TPS_INLINE int64_t Picked(Reduction reduction, int64_t start, int64_t end) {
  return reduction == Reduction::kFirst ? start : end - 1;
}

template <class V>
struct Group {
  V count;
  V empty;
};

template <class V>
struct Sum {
  static constexpr bool kReadsCount = false;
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
  static constexpr bool kReadsCount = true;
  using State = Fields<V, 1>;
  static TPS_INLINE V Finish(State total, Group<V> group) {
    return Lanes<V>::Quotient(total.at[0], group.count);
  }
  static TPS_INLINE State Seed(State, V upstream, V count) { return {upstream / count}; }
};

template <class V>
struct SplitMean {
  static constexpr bool kReadsCount = true;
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
  static constexpr bool kReadsCount = true;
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
  static constexpr bool kReadsCount = false;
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
  static constexpr bool kReadsCount = false;
  using Forward = Product<V>;
  static TPS_INLINE V Finish(Fields<V, 1> product, Group<V>) { return product.at[0]; }
};

template <class V, bool kMax>
struct MinOrMax {
  static constexpr bool kReadsCount = false;
  using Forward = Extreme<V, kMax>;
  using Summary = CountedExtreme<V, kMax>;
  using Message = WeakestExtreme<V, kMax>;
  using State = Fields<V, 2>;
  static TPS_INLINE V Finish(Fields<V, 1> extreme, Group<V>) { return extreme.at[0]; }
  static TPS_INLINE State Seed(State extreme, V upstream, V /*count*/) {
    return {extreme.at[0], upstream / extreme.at[1]};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) {
    return Order<V, kMax>::Reaches(row.value, message.at[0]) ? message.at[1] : V{};
  }
};

template <class V, bool kMax>
struct ArgMinOrMax {
  static constexpr bool kReadsCount = false;
  using Forward = PlacedExtreme<V, kMax>;
  static TPS_INLINE V Finish(Fields<V, 2> extreme, Group<V>) { return extreme.at[1]; }
};

template <class V, bool kRoot>
struct VarOrStd {
  static constexpr bool kReadsCount = true;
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

// A weight's gradient is a parabola in its row, and the row's is the weight times its slope.
template <class V, bool kRoot>
struct WeightedVarOrStd {
  static constexpr bool kReadsCount = false;
  using Forward = WeightedMoments<V>;
  using Summary = Forward;
  using Message = Parabola<V>;
  using State = Fields<V, 4>;
  static TPS_INLINE V Finish(State moments, Group<V> group) {
    const V variance = moments.at[2] / moments.at[3];
    return moments.at[3] == V{} ? group.empty : kRoot ? Lanes<V>::Sqrt(variance) : variance;
  }
  static TPS_INLINE State Seed(State moments, V upstream, V /*count*/) {
    const V total = moments.at[3] == V{} ? Splat<V>(1) : moments.at[3];
    const V variance = moments.at[2] / total, deviation = Lanes<V>::Sqrt(variance);
    const V of_std = deviation == V{} ? V{} : upstream / (deviation + deviation);
    const V curvature = moments.at[3] == V{} ? V{} : (kRoot ? of_std : upstream) / total;
    return {curvature, moments.at[0], -(curvature + curvature) * moments.at[1],
            curvature * (moments.at[1] * moments.at[1] - variance)};
  }
  static TPS_INLINE V Gradient(State curve, Row<V> row) {
    return Parabola<V>::Slope(curve, row.value) * row.weight;
  }
  static TPS_INLINE V WeightGradient(State curve, Row<V> row) {
    return Parabola<V>::At(curve, row.value);
  }
};

template <class V>
struct LogSumExp {
  static constexpr bool kReadsCount = false;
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

// No reduction, but what log_softmax sends to disjoint groups. The greatest row is subtracted
// first, as the logsumexp of large ones would be rounded.
template <class V>
struct LogShares : LogSumExp<V> {
  using State = Fields<V, 2>;
  static TPS_INLINE State Seed(State sum, V /*upstream*/, V /*count*/) {
    const V logarithm = Lanes<V>::LogOfAtLeastOne(sum.at[1]);
    const auto is_void = sum.at[0] == Splat<V>(Limits<ElementOf<V>>::kLowest);
    return {sum.at[0], is_void ? logarithm - sum.at[0] : logarithm};
  }
  static TPS_INLINE V Gradient(State message, Row<V> row) {
    return (row.value == message.at[0] ? V{} : row.value - message.at[0]) - message.at[1];
  }
};

template <class V>
struct Attention {
  static constexpr bool kReadsCount = false;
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
template <class V>
using WeightedVar = WeightedVarOrStd<V, false>;
template <class V>
using WeightedStd = WeightedVarOrStd<V, true>;

// Those that send messages, for a backend whose kernels serve several: the commonest, and all.
template <template <class...> class List, class V, class... Others>
using UsualSenders = List<Sum<V>, Mean<V>, Max<V>, Others...>;
template <template <class...> class List, class V>
using Senders =
    UsualSenders<List, V, Attention<V>, WeightedSum<V>, WeightedMean<V>, Min<V>, LogSumExp<V>,
                 Var<V>, Std<V>, SqrtN<V>, WeightedSqrtN<V>, WeightedVar<V>, WeightedStd<V>>;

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

template <class T, class Visitor>
inline __attribute__((always_inline)) void VisitFloatRecipe(Reduction reduction, bool weighted,
                                                            Visitor visit) {
  using A = Real<T>;
  switch (reduction) {
    case Reduction::kSum:
      return weighted ? visit(Recipe<WeightedSum, T, A>{}) : visit(Recipe<Sum, T, A>{});
    case Reduction::kMean:
      return weighted ? visit(Recipe<WeightedMean, T, A>{}) : visit(Recipe<Mean, T, A>{});
    case Reduction::kSqrtN:
      return weighted ? visit(Recipe<WeightedSqrtN, T, A>{}) : visit(Recipe<SqrtN, T, A>{});
    case Reduction::kProd:
      return visit(Recipe<Prod, T, A>{});
    case Reduction::kMin:
      return visit(Recipe<Min, T, A>{});
    case Reduction::kMax:
      return visit(Recipe<Max, T, A>{});
    case Reduction::kArgMin:  // a float64 holds every value and every position exactly
      return visit(Recipe<ArgMin, T, double, int64_t>{});
    case Reduction::kArgMax:
      return visit(Recipe<ArgMax, T, double, int64_t>{});
    case Reduction::kVar:
      return weighted ? visit(Recipe<WeightedVar, T, A>{}) : visit(Recipe<Var, T, A>{});
    case Reduction::kStd:
      return weighted ? visit(Recipe<WeightedStd, T, A>{}) : visit(Recipe<Std, T, A>{});
    case Reduction::kLogSumExp:
      return visit(Recipe<LogSumExp, T, A>{});
    case Reduction::kAttention:
      return visit(Recipe<Attention, T, A>{});
    case Reduction::kFirst:
    case Reduction::kLast:
    case Reduction::kCount:
      return;
  }
}

template <class T, class Visitor>
inline __attribute__((always_inline)) void VisitIntegerRecipe(Reduction reduction, Visitor visit) {
  constexpr bool kWide = sizeof(T) == 8;
  // Sums and products wrap, so their low bits depend on neither the sign nor the high bits.
  using Unsigned = std::make_unsigned_t<T>;
  using Wrapping = std::conditional_t<kWide, uint64_t, uint32_t>;
  using Ordered = std::conditional_t<(sizeof(T) < 4), int32_t, T>;
  using Long = std::conditional_t<kWide, T, int64_t>;
  switch (reduction) {
    case Reduction::kSum:
      return visit(Recipe<Sum, Unsigned, Wrapping>{});
    case Reduction::kMean:
      return visit(std::conditional_t<kWide, Recipe<SplitMean, T, T>, Recipe<Mean, T, int64_t>>{});
    case Reduction::kProd:
      return visit(Recipe<Prod, Unsigned, Wrapping>{});
    case Reduction::kMin:
      return visit(Recipe<Min, T, Ordered>{});
    case Reduction::kMax:
      return visit(Recipe<Max, T, Ordered>{});
    case Reduction::kArgMin:
      return visit(Recipe<ArgMin, T, Long, int64_t>{});
    case Reduction::kArgMax:
      return visit(Recipe<ArgMax, T, Long, int64_t>{});
    case Reduction::kSqrtN:
    case Reduction::kVar:
    case Reduction::kStd:
    case Reduction::kLogSumExp:
    case Reduction::kAttention:
    case Reduction::kFirst:
    case Reduction::kLast:
    case Reduction::kCount:
      return;
  }
}

// Calls visit(Recipe) for a reduction that the table allows for data of type T, unless its family
// needs no arithmetic.
template <class T, class Visitor>
inline __attribute__((always_inline)) void VisitRecipe(Reduction reduction,
                                                       [[maybe_unused]] bool weighted,
                                                       Visitor visit) {
  if constexpr (kIsFloat<T>) {
    VisitFloatRecipe<T>(reduction, weighted, visit);
  } else {
    VisitIntegerRecipe<T>(reduction, visit);
  }
}

}  // namespace tps

#endif  // TPS_CORE_REDUCTIONS_H_
