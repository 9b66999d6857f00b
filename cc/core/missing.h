// What a pool does about NaN, and about groups with few rows. No gradient kernel sees any of it.

#ifndef TPS_CORE_MISSING_H_
#define TPS_CORE_MISSING_H_

#include <cstdint>
#include <initializer_list>

#include "cc/core/reductions.h"

namespace tps {

struct Missing {
  bool is_default() const { return !skipna && min_count == 1 && ddof == 0; }

  // Finish takes the count less this.
  int64_t Ddof(Reduction reduction) const {
    return reduction == Reduction::kVar || reduction == Reduction::kStd ? ddof : 0;
  }

  // A column of a group with fewer rows is empty.
  int64_t Fewest(Reduction reduction) const {
    return reduction == Reduction::kCount ? 1 : Greatest(min_count, Ddof(reduction) + 1);
  }

  bool skipna = false;  // a NaN is no row of its column
  int64_t min_count = 1, ddof = 0;
};

// Whether backends take skipna with it, for float32 and float64 without weights. Python composes
// the rest.
inline bool CanSkip(Reduction reduction) {
  for (const Reduction one :
       {Reduction::kSum, Reduction::kMean, Reduction::kSqrtN, Reduction::kMin, Reduction::kMax,
        Reduction::kVar, Reduction::kStd, Reduction::kCount}) {
    if (reduction == one) return true;
  }
  return false;
}

// The monoid M over the rows that are not NaN.
template <class V, class M>
struct Present : M {
  static constexpr unsigned kUniformFields = 0;
  static TPS_INLINE typename M::State Lift(Row<V> row) {
    typename M::State state = M::Lift(row);
    TPS_UNROLL
    for (int field = 0; field < M::kFields; ++field) {
      state.at[field] = row.value == row.value ? state.at[field] : M::Identity().at[field];
    }
    return state;
  }
};

}  // namespace tps

#endif  // TPS_CORE_MISSING_H_
