// The kernels for ranges that overlap, of every monoid and dtype, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/descent.h"
#include "cc/cpu/kernels/pyramids.h"
#include "cc/cpu/kernels/sliding.h"

namespace tps::cpu {
namespace {

template <class Monoid, class T>
TPS_INLINE void DescribeForward(MonoidKernels& kernels) {
  if constexpr (Monoid::kReadsRows) {
    kernels.scan_rows = Scan<Monoid, RowReader<Monoid, T>>;
    kernels.scan_states = Scan<Monoid, StateReader<Monoid>>;
    kernels.raise = Raise<Monoid>;
    kernels.join = Join<Monoid>;
    kernels.merge = Merge<Monoid>;
    kernels.slide = Slide<Monoid, RowReader<Monoid, T>>;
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
      DescribeForward<typename On::Forward, typename Recipe::Input>(kernels.forward);
      if constexpr (kHasMessage<Recipe>) {
        DescribeForward<typename On::Summary, typename Recipe::Input>(kernels.summary);
        kernels.descent = DescentOf<typename On::Message>();
        kernels.scalar_descent = DescentOf<typename Recipe::template On<Accumulator>::Message>();
      }
    });
  });
}

}  // namespace TPS_TARGET
}  // namespace tps::cpu
