// The kernels for ranges that overlap, of every monoid and dtype, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/descent.h"
#include "cc/cpu/kernels/pyramids.h"
#include "cc/cpu/kernels/sliding_column.h"

namespace tps::cpu {
namespace {

// `Short` is the same monoid over the shortest vectors, or void backward, where nothing slides.
// Long ones would straddle two cache lines at nearly every narrow row.
template <class Monoid, class Short, class T>
TPS_INLINE void DescribeForward(MonoidKernels& kernels) {
  if constexpr (Monoid::kReadsRows) {
    kernels.scan_rows = Scan<Monoid, RowReader<Monoid, T>>;
    kernels.scan_states = Scan<Monoid, StateReader<Monoid>>;
    kernels.raise = Raise<Monoid>;
    kernels.join = Join<Monoid>;
    kernels.merge = Merge<Monoid>;
  }
  if constexpr (!std::is_void_v<Short>) kernels.slide = Slide<Monoid, RowReader<Monoid, T>>;
  if constexpr (!std::is_void_v<Short> && kIsUsual<Monoid, T>) {
    kernels.slide_narrow = Slide<Short, RowReader<Short, T>>;
    if constexpr (kPermutesFast) kernels.slide_column = ColumnSlide<Monoid, T>::Run;
  }
}

template <class Monoid>
TPS_INLINE DescentKernels DescentOf() {
  return {Descent<Monoid>::Clear, Descent<Monoid>::Receive, Descent<Monoid>::Descend};
}

}  // namespace

namespace TPS_TARGET {

void AddOverlaps(Reduction reduction, DType dtype, bool weighted, Kernels& kernels) {
  VisitDType(dtype, [&](auto tag) {
    VisitRecipe<typename decltype(tag)::Type>(reduction, weighted, [&](auto recipe) {
      using Recipe = decltype(recipe);
      using Accumulator = typename Recipe::Accumulator;
      using On = typename Recipe::template On<Vector<Accumulator>>;
      using Short = typename Recipe::template On<
          Vector<Accumulator, kShortVectorBytes / sizeof(Accumulator)>>;
      DescribeForward<typename On::Forward, typename Short::Forward, typename Recipe::Input>(
          kernels.forward);
      if constexpr (kHasMessage<Recipe>) {
        DescribeForward<typename On::Summary, void, typename Recipe::Input>(kernels.summary);
        kernels.descent = DescentOf<typename On::Message>();
        kernels.scalar_descent = DescentOf<typename Recipe::template On<Accumulator>::Message>();
      }
    });
  });
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
