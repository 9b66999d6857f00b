#include "cc/core/problem.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cc/core/error.h"

namespace tps {
namespace {

template <class Enum, size_t kCount>
Enum Parse(const char* what, const std::string& name, const char* const (&names)[kCount]) {
  const auto found = std::find(std::begin(names), std::end(names), name);
  if (found == std::end(names)) Fail("unknown ", what, " '", name, "'");
  return static_cast<Enum>(found - names);
}

const char* Name(Reduction reduction) { return kReductionNames[static_cast<int>(reduction)]; }

}  // namespace

Problem::Problem(Signature shapes, DType data_type, int parts)
    : signature(std::move(shapes)), geometry(Resolve(signature)), dtype(data_type) {
  const int axis = geometry.axis;
  batch = geometry.Size(0, geometry.batch_rank);
  outer = geometry.Size(geometry.batch_rank, axis);
  rows = geometry.data[axis];
  width = geometry.Size(axis + 1, static_cast<int>(geometry.data.size())) * parts;
  CheckedProduct(CheckedProduct(CheckedProduct(batch, outer), rows), width);
  CheckedProduct(rows_of_x(), width);
  SetGroups(std::max<int64_t>(geometry.groups, 0));
}

void Problem::SetGroups(int64_t count) {
  if (count < 0) Fail("num_groups = ", count, " is negative");
  CheckedProduct(CheckedProduct(slices(), count), width);
  groups = geometry.groups = count;
}

Reduction ParseReduction(const std::string& name) {
  return Parse<Reduction>("reduction", name, kReductionNames);
}

Grouping ParseGrouping(const std::string& name) {
  return Parse<Grouping>("grouping", name, kGroupingNames);
}

void CheckReduction(Reduction reduction, DType dtype, bool weighted) {
  bool exists = !weighted && (PicksOneRow(reduction) || reduction == Reduction::kCount);
  VisitDType(dtype, [&](auto tag) {
    VisitRecipe<typename decltype(tag)::Type>(reduction, weighted, [&](auto) { exists = true; });
  });
  if (!exists) {
    Fail("there is no '", Name(reduction), "' of ", IsFloat(dtype) ? "float" : "integer", " data ",
         weighted ? "with" : "without", " weights");
  }
}

void CheckGradient(Reduction reduction, DType dtype, bool weighted, bool has_x) {
  CheckReduction(reduction, dtype, weighted);
  if (!IsFloat(dtype)) Fail("integer data has no gradient");
  if (IsIndexValued(reduction)) Fail("'", Name(reduction), "' has no gradient");
  if (!has_x && (weighted || !IsLinear(reduction))) {
    Fail("the gradient of '", Name(reduction), "' needs x");
  }
}

}  // namespace tps
