// The forward kernels that leave NaN out, for the target TPS_TARGET.

#include "cc/cpu/skipping.h"

#include "cc/cpu/kernels/fold_narrow.h"
#include "cc/cpu/kernels/fold_wide.h"
#include "cc/cpu/kernels/pyramids.h"
#include "cc/cpu/kernels/sliding_column.h"

namespace tps::cpu {
namespace {

// Its lanes hold the bits of integers, as a float32 could not count past 2^24.
template <class V>
struct Counter : Monoid<V, 1> {
  using State = Fields<V, 1>;
  using Integers = IntegersLike<V>;
  // Lanes past the end of a row hold anything, and may wrap.
  using Bits = typename Lanes<V>::Bits;
  static TPS_INLINE State Lift(Row<V>) { return {BitCast<V>(Integers{} + 1)}; }
  static TPS_INLINE State Combine(State a, State b) {
    return {BitCast<V>(BitCast<Bits>(a.at[0]) + BitCast<Bits>(b.at[0]))};
  }
};

template <class M>
constexpr bool kCountsItself = std::is_same_v<M, Moments<VectorOf<M>>>;

// The last field is the count.
template <class M, class V = VectorOf<M>>
using Counted = Present<V, std::conditional_t<kCountsItself<M>, M, Both<V, M, Counter<V>>>>;

template <class M, class V>
TPS_INLINE V CountIn(V field) {
  if constexpr (kCountsItself<M>) {
    return field;
  } else if constexpr (std::is_same_v<LaneOf<V>, double>) {
    return ToDoubles(BitCast<IntegersLike<V>>(field));
  } else {
    return __builtin_convertvector(BitCast<IntegersLike<V>>(field), V);
  }
}

// Forward, a group has at most kChunk states. WideFold would take far longer to compile.
template <class M>
void FoldFewStates(const Source& source, Bounds groups, int64_t longest, States out) {
  const StateReader<M> reader(source);
  for (int64_t group = 0; group < groups.count; ++group) {
    const int64_t start = groups.starts[group], end = groups.ends[group];
    ForEachColumn<M>(source.width, [&](int64_t column) __attribute__((always_inline)) {
      typename M::State sum = M::Identity();
      for (int64_t entry = start; entry < end && end - start <= longest; ++entry) {
        Assign(M::Combine(sum, ReadEntry(reader, source, entry, column)), sum);
      }
      StoreState(sum, out, group * source.width + column);
    });
  }
}

template <class On>
void Finish(States states, int64_t elements, const Ending& given, void* out) {
  using M = typename On::Forward;
  using V = VectorOf<M>;
  using T = LaneOf<V>;
  const Ending ending = given;
  T filler;
  std::memcpy(&filler, &ending.empty, sizeof filler);
  const V empty = Splat<V>(filler), fewest = Splat<V>(ending.fewest), ddof = Splat<V>(ending.ddof);
  const T* counts = static_cast<const T*>(states.data) + (Counted<M>::kFields - 1) * states.plane;
  for (int64_t at = 0; at < elements; at += kLanes<V>) {
    const V count = CountIn<M>(Load<V>(counts + at));
    const V value = On::Finish(LoadState<M>(states.data, states.plane, at), {count - ddof, empty});
    const V result = count < fewest ? empty : value;
    T* to = static_cast<T*>(out) + at;
    ending.streams ? Stream(result, to) : StoreAtMost(result, to, elements - at);
  }
}

template <class T>
void FinishCount(States states, int64_t elements, const Ending& ending, void* out) {
  using Longs = Vector<int64_t>;
  const auto* counts =
      static_cast<const LaneOf<IntegersLike<Vector<T>>>*>(states.data) + states.plane;
  const Longs empty = Longs{} + static_cast<int64_t>(ending.empty);
  for (int64_t at = 0; at < elements; at += kLanes<Longs>) {
    const Longs count = Load<Longs>(counts + at);
    StoreAtMost(count == 0 ? empty : count, static_cast<int64_t*>(out) + at, elements - at);
  }
}

template <template <class> class Over, class T>
TPS_INLINE SkippingKernels Describe() {
  using M = Counted<typename Over<Vector<T>>::Forward>;
  using Rows = RowReader<M, T>;
  MonoidKernels kernels = {M::kFields, sizeof(T), kLanes<Vector<T>>};
  kernels.rows = WideFold<M, Rows>::Run;
  kernels.states = FoldFewStates<M>;
  kernels.narrow_rows = NarrowFold<M, T>::Run;
  kernels.scan_rows = Scan<M, Rows>;
  kernels.scan_states = Scan<M, StateReader<M>>;
  kernels.raise = Raise<M>;
  kernels.join = Join<M>;
  kernels.merge = Merge<M>;
  kernels.slide = Slide<M, Rows>;
  if constexpr (kPermutesFast) kernels.slide_column = ColumnSlide<M, T>::Run;
  return {kernels, Finish<Over<Vector<T>>>};
}

template <class T>
TPS_INLINE SkippingKernels KernelsOf(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
      return Describe<Sum, T>();
    case Reduction::kMean:
      return Describe<Mean, T>();
    case Reduction::kSqrtN:
      return Describe<SqrtN, T>();
    case Reduction::kMin:
      return Describe<Min, T>();
    case Reduction::kMax:
      return Describe<Max, T>();
    case Reduction::kVar:
      return Describe<Var, T>();
    case Reduction::kStd:
      return Describe<Std, T>();
    case Reduction::kCount:
      return {Describe<Sum, T>().forward, FinishCount<T>};
    default:
      return {};
  }
}

}  // namespace

namespace TPS_TARGET {

SkippingKernels SkippingKernelsOf(Reduction reduction, DType dtype) {
  return dtype == DType::kFloat64 ? KernelsOf<double>(reduction) : KernelsOf<float>(reduction);
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
