// The folds of every monoid and dtype, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/fold_flat.h"
#include "cc/cpu/kernels/fold_narrow.h"
#include "cc/cpu/kernels/fold_tiny.h"
#include "cc/cpu/kernels/fold_wide.h"

namespace tps::cpu {
namespace {

template <class Monoid>
constexpr bool kReadsRowScalars = Monoid::kReadsWeights || Monoid::kReadsPositions;

// A monoid over a vector of bytes, for kernels that count in words.
template <class OfBytes>
struct Packed : Monoid<Words, 1> {
  static TPS_INLINE State Identity() { return {BitCast<Words>(OfBytes::Identity().at[0])}; }
  static TPS_INLINE State Lift(Row<Words> row) { return {row.value}; }
  static TPS_INLINE State Combine(State a, State b) {
    using Bytes = VectorOf<OfBytes>;
    const auto both = OfBytes::Combine({BitCast<Bytes>(a.at[0])}, {BitCast<Bytes>(b.at[0])});
    return {BitCast<Words>(both.at[0])};
  }
};

// All that a fused monoid has.
template <class Monoid, class T>
TPS_INLINE void DescribeWide(MonoidKernels& kernels) {
  using V = VectorOf<Monoid>;
  kernels.fields = Monoid::kFields;
  kernels.element_bytes = sizeof(LaneOf<V>);
  kernels.lanes = kLanes<V>;
  kernels.reads_rows = Monoid::kReadsRows;
  kernels.reads_row_scalars = kReadsRowScalars<Monoid>;
  if constexpr (Monoid::kReadsRows) {
    kernels.states = WideFold<Monoid, StateReader<Monoid>>::Run;
    if constexpr (!std::is_void_v<T>) kernels.rows = WideFold<Monoid, RowReader<Monoid, T>>::Run;
  }
}

// T is void for a monoid that is never lifted from rows.
template <class Monoid, class T>
TPS_INLINE void Describe(MonoidKernels& kernels) {
  DescribeWide<Monoid, T>(kernels);
  if constexpr (Monoid::kReadsRows && !std::is_void_v<T>) {
    kernels.narrow_rows = NarrowFold<Monoid, T>::Run;
    if constexpr (Monoid::kFields == 1 && kIsUsual<Monoid, T>)
      kernels.short_groups = FlatFold<Monoid, T>::Run;
    if constexpr (kPermutesFast && !kReadsRowScalars<Monoid>)
      kernels.tiny_groups = TinyFold<Monoid, T>::Run;
  }
}

}  // namespace

namespace TPS_TARGET {

void AddFolds(Reduction reduction, DType dtype, bool weighted, Kernels& kernels) {
  VisitDType(dtype, [&](auto tag) {
    VisitRecipe<typename decltype(tag)::Type>(reduction, weighted, [&](auto recipe) {
      using Recipe = decltype(recipe);
      using V = Vector<typename Recipe::Accumulator>;
      using On = typename Recipe::template On<V>;
      Describe<typename On::Forward, typename Recipe::Input>(kernels.forward);
      if constexpr (kIsUsualTarget && std::is_same_v<typename Recipe::Input, uint8_t> &&
                    kIsOneOf<On, Sum<V>, Min<V>, Max<V>>) {
        using OfBytes = typename Recipe::template On<Vector<uint8_t>>::Forward;
        Describe<Packed<OfBytes>, uint32_t>(kernels.packed);
      }
      if constexpr (kFinishesAsItFolds<On, typename Recipe::Input>) {
        using Monoid = typename On::Forward;
        using Wide = WideFold<Monoid, RowReader<Monoid, typename Recipe::Input>>;
        kernels.fold_and_finish = Wide::template RunAndFinish<std::is_same_v<On, Mean<V>>>;
      }
      if constexpr (kHasMessage<Recipe>) {
        using Fused = Statistics<V>;
        if constexpr (kFirstField<Fused, typename On::Forward> >= 0) {
          DescribeWide<Fused, typename Recipe::Input>(kernels.fused);
          kernels.fused_field = kFirstField<Fused, typename On::Forward>;
        }
        Describe<typename On::Summary, typename Recipe::Input>(kernels.summary);
        Describe<typename On::Message, void>(kernels.message);
      }
    });
  });
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
