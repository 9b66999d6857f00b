// Rows of data as the Source of a fold.

#ifndef TPS_CUDA_ROW_SOURCE_H_
#define TPS_CUDA_ROW_SOURCE_H_

#include <cstdint>
#include <type_traits>

#include "cc/cuda/fold.h"
#include "cc/cuda/row_folds.h"

namespace tps::cuda {

template <class M, class T, class A, int kPackColumns>
struct RowSource {
  using Monoid = M;
  using Accumulator = A;
  static constexpr int kColumns = kPackColumns;
  static constexpr int kInFlight = kRowsInFlight;

  using Place = Entry;
  struct Item {
    Pack<T, kColumns> values;
    A weight, position;
  };

  __device__ void Locate(Place (&places)[kInFlight]) const { rows.sequence.Locate(places); }

  __device__ Item Fetch(Place place, int64_t column) const {
    return {LoadPack<kColumns>(static_cast<const T*>(rows.x) + place.row * rows.width + column),
            M::kReadsWeights ? static_cast<const A*>(rows.weights)[place.position] : A{},
            static_cast<A>(place.position)};
  }

  __device__ StatePack<M, kColumns> Lift(const Item& item) const {
    StatePack<M, kColumns> states;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      states.at[column] = M::Lift(
          {ConvertData<A>(item.values.at[column], rows.is_twin), item.weight, item.position});
    }
    return states;
  }

  Rows rows;
};

// The columns in a full load. Each width is another kernel to compile, so the rare cases go
// without, and large states take half a load of 16-bit floats to stay in registers.
template <class M, class T, class A>
constexpr int WidestPack() {
  if (M::kReadsPositions || std::is_same_v<M, Product<A>>) return 1;
  if (sizeof(A) != 4 || (!kIsFloat<T> && sizeof(T) != 4)) return 1;
  return kLoadBytes / (M::kFields > 2 ? sizeof(A) : sizeof(T));
}

// Folds rows of T in M, with full loads where the rows and `sink.IsAligned()` allow.
template <class M, class T, class A, class Sink>
void FoldRows(const FoldPlan& plan, const Rows& rows, const Sink& sink, Totals<A> totals,
              Device& device) {
  constexpr int kWidest = WidestPack<M, T, A>();
  if (DividesIntoPacks(rows.width, kWidest, rows.x) && sink.IsAligned()) {
    Fold(plan, RowSource<M, T, A, kWidest>{rows}, sink, totals, device);
  } else {
    Fold(plan, RowSource<M, T, A, 1>{rows}, sink, totals, device);
  }
}

}  // namespace tps::cuda

#endif  // TPS_CUDA_ROW_SOURCE_H_
