// The one problem that every op lowers to, with no framework in it.

#ifndef TPS_CORE_PROBLEM_H_
#define TPS_CORE_PROBLEM_H_

#include <cstdint>
#include <functional>
#include <string>

#include "cc/core/dtype.h"
#include "cc/core/indices.h"
#include "cc/core/missing.h"
#include "cc/core/reductions.h"
#include "cc/core/shapes.h"

namespace tps {

// The data, after any gather, is [batch, outer, rows, width], and the result [batch, outer, groups,
// width]. Each example has its own grouping. A slice is one (example, outer) pair, and a position
// counts rows across slices. The weights are [batch, outer, rows, heads], and each head is
// head_width() neighbouring columns.
struct Problem {
  // Throws if the shapes do not fit. `parts` is 2 for complex data.
  Problem(Signature signature, DType dtype, int parts = 1);

  // For ids, whose shape does not tell.
  void SetGroups(int64_t count);

  int64_t slices() const { return batch * outer; }
  int64_t positions() const { return slices() * rows; }
  int64_t all_groups() const { return slices() * groups; }
  int64_t head_width() const { return heads == 0 ? 0 : width / heads; }
  int64_t row_bytes() const { return width * SizeOf(dtype); }
  // Of one element of a result.
  int64_t BytesOf(Reduction reduction) const {
    return IsIndexValued(reduction) ? 8 : SizeOf(dtype);
  }
  int64_t rows_of_x() const { return gathers() ? signature.x[0] : positions(); }
  Grouping grouping() const { return signature.grouping; }
  bool masked() const { return signature.mask.has_value(); }
  bool weighted() const { return signature.weights.has_value(); }
  bool gathers() const { return signature.gather.has_value(); }

  Signature signature;
  Geometry geometry;
  DType dtype;
  int64_t batch, outer, rows, width, groups;
  int64_t heads = 1;
  Missing missing;  // of a pool

  const void* x = nullptr;  // gradients that do not depend on x may leave it out
  Indices index;            // the ranges, splits, lengths or ids
  const bool* mask = nullptr;
  const void* weights = nullptr;  // of type RealOf(dtype)
  Indices gather;
  // For ids with a gather and one slice, perhaps the sorted edges of edges.h.
  const int32_t *by_group = nullptr, *by_row = nullptr;
};

struct Result {
  Reduction reduction;
  void* data;
  uint64_t empty;  // the bits of the value for empty groups, in the result's dtype
};

// Of a scan: whether it starts at the last row, and whether a row leaves itself out.
struct ScanOrder {
  bool reverse = false, exclusive = false;
};

struct Upstream {
  Reduction reduction;
  const void* data;  // null stands for all ones
};

// The gradient of a gathered x: each row that some group holds, once, in ascending order.
struct SparseRows {
  int64_t* rows;
  void* values;
};

// Which gradients a backward pass computes.
enum class Wanted { kBoth, kX, kWeights };

// In the order of Wanted. SavedModels store these names.
inline constexpr const char* kWantedNames[] = {"both", "x", "weights"};

// Where a backward pass writes. It fills every element, with 0 for rows that no group holds.
struct Gradients {
  bool wants_x() const { return wanted != Wanted::kWeights; }
  // If the problem has any.
  bool wants_weights() const { return wanted != Wanted::kX; }

  void* x = nullptr;
  void* weights = nullptr;  // of type RealOf(dtype), if the problem is weighted
  // If set, it stands in for `x`. It is called once, with the number of rows.
  std::function<SparseRows(int64_t count)> allocate_rows;
  Wanted wanted = Wanted::kBoth;  // the other has no memory
};

// Throws unless the name is known.
Reduction ParseReduction(const std::string& name);
Grouping ParseGrouping(const std::string& name);
Wanted ParseWanted(const std::string& name);

}  // namespace tps

#endif  // TPS_CORE_PROBLEM_H_
