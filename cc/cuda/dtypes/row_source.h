// Rows of data as the Source of a fold.

#ifndef TPS_CUDA_DTYPES_ROW_SOURCE_H_
#define TPS_CUDA_DTYPES_ROW_SOURCE_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cc/cuda/fold.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {

template <class M, class A, class Data, int kWidth>
struct RowSource {
  using Monoid = M;
  using Accumulator = A;
  using Place = Entry;
  static constexpr int kColumns = kWidth;
  // The largest states leave registers for only half as many.
  static constexpr int kInFlight = kRowsInFlight / (M::kFields * kColumns > 16 ? 2 : 1);

  __device__ void Read(Place (&places)[kInFlight], int64_t column,
                       StatePack<M, kColumns> (&states)[kInFlight]) const {
    const int64_t head = M::kReadsWeights ? column / rows.head_width : 0;
    rows.sequence.Locate(places);
    int64_t starts[kInFlight];
    A weights[kInFlight];
#pragma unroll
    for (int row = 0; row < kInFlight; ++row) {
      starts[row] = places[row].row * rows.width + column;
      weights[row] = M::kReadsWeights ? rows.Weight<A>(places[row].position, head) : A{};
    }
    Pack<A, kColumns> values[kInFlight];
    Data{rows.x, rows.dtype}.Load(starts, values);
#pragma unroll
    for (int row = 0; row < kInFlight; ++row) {
      if constexpr (std::is_same_v<M, WeightedTotal<A, false>>) {
        if (rows.skips_minus_zero && weights[row] == 0 && std::signbit(weights[row]))
          values[row] = {};
      }
#pragma unroll
      for (int next = 0; next < kColumns; ++next) {
        states[row].at[next] =
            M::Lift({values[row].at[next], weights[row], static_cast<A>(places[row].position)});
      }
    }
  }

  Rows rows;
};

// Folds rows in M, with full loads where the heads and `sink.IsAligned()` allow. Each width is
// another kernel to compile, so products go without, and only the smallest states take a full load
// of 16-bit floats.
template <class M, class A, class Sink>
void FoldRows(const FoldPlan& plan, const Rows& rows, const Sink& sink, Totals<A> totals,
              Device& device) {
  using Data = std::conditional_t<!kIsFloat<A>, AnyIntegers<A>,
                                  std::conditional_t<M::kReadsPositions, AnyFloats, Floats<A>>>;
  const auto fold = [&](auto source) { Fold(plan, source, sink, totals, device); };
  if constexpr (std::is_same_v<A, float> && !std::is_same_v<M, Product<A>>) {
    constexpr int kColumns = kPackColumns<A>;
    const auto divides = [&](int columns) {
      return DividesIntoPacks(rows.head_width, columns, rows.x) && sink.IsAligned();
    };
    if constexpr (M::kFields == 1 || std::is_same_v<M, WeightedTotal<A, false>>) {
      if (SizeOf(rows.dtype) == 2 && divides(2 * kColumns)) {
        return fold(RowSource<M, A, Elements<A, Float16, BFloat16>, 2 * kColumns>{rows});
      }
    }
    if (divides(kColumns)) return fold(RowSource<M, A, Data, kColumns>{rows});
  }
  fold(RowSource<M, A, Data, 1>{rows});
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_DTYPES_ROW_SOURCE_H_
