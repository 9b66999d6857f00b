#include "cc/core/problem.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "cc/core/error.h"

namespace tps {
namespace {

template <class Enum, class Names>
Enum Parse(const char* what, const Names& names, const std::string& name) {
  const auto found = std::find(std::begin(names), std::end(names), name);
  if (found == std::end(names)) Fail("unknown ", what, " '", name, "'");
  return static_cast<Enum>(found - names);
}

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
  if (weighted()) heads = geometry.Size(axis + 1, static_cast<int>(signature.weights->size()));
  SetGroups(std::max<int64_t>(geometry.groups, 0));
}

void Problem::SetGroups(int64_t count) {
  if (count < 0) Fail("num_groups = ", count, " is negative");
  CheckedProduct(CheckedProduct(slices(), count), width);
  groups = geometry.groups = count;
}

Reduction ParseReduction(const std::string& name) {
  for (const Properties& row : kReductions) {
    if (name == row.name) return row.reduction;
  }
  Fail("unknown reduction '", name, "'");
}

Grouping ParseGrouping(const std::string& name) {
  return Parse<Grouping>("grouping", kGroupingNames, name);
}

Wanted ParseWanted(const std::string& name) {
  return Parse<Wanted>("gradients", kWantedNames, name);
}

}  // namespace tps
