// The rules for shapes, shared by shape inference and the kernels.

#ifndef TPS_CORE_SHAPES_H_
#define TPS_CORE_SHAPES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tps {

enum class Grouping { kRanges, kSplits, kLengths, kIds, kWhole };

// In the order of Grouping. SavedModels store these names.
inline constexpr const char* kGroupingNames[] = {"ranges", "splits", "lengths", "ids", "whole"};

inline constexpr int64_t kUnknown = -1;
using Shape = std::vector<int64_t>;  // sizes may be kUnknown

std::string ToString(const Shape& shape);

// The shapes of an op's operands.
struct Signature {
  Grouping grouping = Grouping::kWhole;
  std::optional<int64_t> axis;
  Shape x;
  Shape groups;
  std::optional<Shape> mask, weights, gather;
};

struct Geometry {
  Shape data;  // of x, after the gather
  int batch_rank = 0;
  int axis = 0;
  bool drops_axis = false;
  int64_t groups = kUnknown;  // for ids, the shapes do not tell

  Shape ResultShape() const;
  // The product of data[begin:end]. Throws if it is too large to index.
  int64_t Size(int begin, int end) const;
};

// Throws InvalidArgument if the shapes do not fit each other.
Geometry Resolve(const Signature& signature);

bool Compatible(const Shape& a, const Shape& b);

// a · b. Throws ResourceExhausted where that is more than any memory holds.
int64_t CheckedProduct(int64_t a, int64_t b);

}  // namespace tps

#endif  // TPS_CORE_SHAPES_H_
