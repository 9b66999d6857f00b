#include "cc/core/shapes.h"

#include <algorithm>

#include "cc/core/error.h"

namespace tps {
namespace {

int Rank(const Shape& shape) { return static_cast<int>(shape.size()); }

Shape Prefix(const Shape& shape, int rank) {
  return Shape(shape.begin(), shape.begin() + std::min(rank, Rank(shape)));
}

const char* Name(const Signature& signature) {
  return kGroupingNames[static_cast<int>(signature.grouping)];
}

Shape DataShape(const Signature& signature) {
  if (signature.x.empty()) Fail("x must have at least one dimension");
  if (!signature.gather) return signature.x;
  if (signature.gather->empty()) Fail("gather must have at least one dimension");
  Shape data = *signature.gather;
  data.insert(data.end(), signature.x.begin() + 1, signature.x.end());
  return data;
}

int BatchRank(const Signature& signature) {
  const Shape& groups = signature.groups;
  if (signature.grouping == Grouping::kWhole) return 0;
  if (signature.grouping == Grouping::kRanges) {
    if (Rank(groups) < 2 || !Compatible({groups.back()}, {2})) {
      Fail("ranges must have shape [..., groups, 2], not ", ToString(groups));
    }
    return Rank(groups) - 2;
  }
  if (groups.empty()) Fail(Name(signature), " must have at least one dimension");
  return Rank(groups) - 1;
}

int64_t DefaultAxis(const Signature& signature, const Geometry& geometry) {
  if (signature.gather) return Rank(*signature.gather) - 1;
  if (signature.grouping != Grouping::kWhole) return geometry.batch_rank;
  if (Rank(geometry.data) > 3) Fail("give an axis to pool x of shape ", ToString(geometry.data));
  return Rank(geometry.data) == 1 ? 0 : 1;
}

int Axis(const Signature& signature, const Geometry& geometry) {
  const int64_t given = signature.axis ? *signature.axis : DefaultAxis(signature, geometry);
  const int64_t axis = given < 0 ? given + Rank(geometry.data) : given;
  if (axis < geometry.batch_rank || axis >= Rank(geometry.data)) {
    Fail("axis ", given, " is not an axis of x, of shape ", ToString(geometry.data), ", after its ",
         geometry.batch_rank, " batch dimensions");
  }
  if (signature.gather && axis != Rank(*signature.gather) - 1) {
    Fail("axis ", given, " is not the last axis of gather, of shape ", ToString(*signature.gather));
  }
  return static_cast<int>(axis);
}

std::string SqueezeHint(const char* name) {
  return std::string(" If ") + name +
         " is a column, squeeze its last axis, or declare it as "
         "keras.Input((), ...), not keras.Input((1,), ...).";
}

std::string BatchHint(const Signature& signature) {
  const Shape& index = signature.groups;
  if (signature.grouping == Grouping::kRanges || Rank(index) < 2) return "";
  return std::string(". The leading dimensions of ") + Name(signature) + ", of shape " +
         ToString(index) +
         ", are batch dimensions: each example has its own groups, and the rows lie on the next "
         "axis of x." +
         (index.back() == 1 ? SqueezeHint(Name(signature)) : "");
}

int64_t GroupCount(const Signature& signature, const Geometry& geometry) {
  if (signature.grouping == Grouping::kWhole) return 1;
  const int64_t size = signature.groups[geometry.batch_rank];
  if (signature.grouping == Grouping::kIds) {
    if (!Compatible({size}, {geometry.data[geometry.axis]})) {
      Fail("ids has ", size, " entries for the ", geometry.data[geometry.axis], " rows of x",
           BatchHint(signature));
    }
    return kUnknown;
  }
  if (signature.grouping != Grouping::kSplits || size == kUnknown) return size;
  if (size == 0) Fail("splits needs at least one boundary");
  return size - 1;
}

// With heads, the front of a row's shape may follow.
void CheckOnePerRow(const char* name, const std::optional<Shape>& shape, const Geometry& geometry,
                    bool has_heads) {
  if (!shape) return;
  const Shape rows = Prefix(geometry.data, geometry.axis + 1);
  const bool is_longer = Rank(*shape) > Rank(rows);
  if (Compatible(*shape, has_heads && is_longer ? Prefix(geometry.data, Rank(*shape)) : rows))
    return;
  std::string hint;
  if (Rank(*shape) == Rank(rows) + 1 && shape->back() == 1) {
    hint = "." + SqueezeHint(name);
  } else if (has_heads && is_longer) {
    hint = ". For heads, it may go on as the data's shape does, " + ToString(geometry.data);
  }
  Fail(name, " must have one entry per row, shape ", ToString(rows), ", not ", ToString(*shape),
       hint);
}

}  // namespace

std::string ToString(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == kUnknown ? "None" : std::to_string(size));
  }
  return "[" + text + "]";
}

bool Compatible(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t m, int64_t n) { return m == n || m == kUnknown || n == kUnknown; });
}

int64_t CheckedProduct(int64_t a, int64_t b) {
  // Leaves room to add such sizes, and to count their bytes, without another check.
  constexpr int64_t kMostElements = int64_t{1} << 52;
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product) || product > kMostElements) {
    Fail<ResourceExhausted>(a, " x ", b, " elements are more than any memory holds", kHugeIdAdvice);
  }
  return product;
}

Shape Geometry::ResultShape() const {
  Shape result = data;
  result[axis] = groups;
  if (drops_axis) result.erase(result.begin() + axis);
  return result;
}

int64_t Geometry::Size(int begin, int end) const {
  int64_t size = 1;
  for (int dimension = begin; dimension < end; ++dimension) {
    size = CheckedProduct(size, data[dimension]);
  }
  return size;
}

Geometry Resolve(const Signature& signature) {
  Geometry geometry;
  geometry.data = DataShape(signature);
  geometry.batch_rank = BatchRank(signature);
  geometry.axis = Axis(signature, geometry);
  geometry.drops_axis = signature.grouping == Grouping::kWhole;
  const Shape batch = Prefix(signature.groups, geometry.batch_rank);
  if (!Compatible(batch, Prefix(geometry.data, geometry.batch_rank))) {
    Fail(Name(signature), " of shape ", ToString(signature.groups), " has batch dimensions ",
         ToString(batch), ", but x has shape ", ToString(geometry.data), BatchHint(signature));
  }
  geometry.groups = GroupCount(signature, geometry);
  CheckOnePerRow("mask", signature.mask, geometry, /*has_heads=*/false);
  CheckOnePerRow("weights", signature.weights, geometry, /*has_heads=*/true);
  return geometry;
}

}  // namespace tps
