// What there is to know about a reduction, short of its arithmetic. reductions.h has the table.

#ifndef TPS_CORE_PROPERTIES_H_
#define TPS_CORE_PROPERTIES_H_

#include "cc/core/dtype.h"

namespace tps {

// How backends find the result and its gradient.
enum class Family {
  kFold,     // a monoid forward, and messages backward
  kProduct,  // a monoid forward, and prefix and suffix products backward
  kPlace,    // a monoid that finds a row, whose place is the result
  kPick,     // one row, found from the bounds
  kCount,    // from the bounds alone
};

// They need float data.
enum class Weights { kNever, kOptional, kRequired };

enum class Reduction;

struct Properties {
  // Whether the result is int64, with no gradient. Else it has the data's type.
  constexpr bool is_index() const {
    switch (family) {
      case Family::kPlace:
      case Family::kCount:
        return true;
      case Family::kFold:
      case Family::kProduct:
      case Family::kPick:
        break;
    }
    return false;
  }

  // Whether it may share a list with weighted reductions, though it takes no weights itself.
  constexpr bool ignores_weights() const {
    return family == Family::kPick || family == Family::kCount;
  }

  Reduction reduction;
  const char* name;  // SavedModels store it
  Family family;
  int kinds;  // of data
  Weights weights = Weights::kNever;
  bool linear = false;  // without weights, each result is a fixed combination of rows
};

}  // namespace tps

#endif  // TPS_CORE_PROPERTIES_H_
