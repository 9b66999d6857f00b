// Builds a custom call to the handlers of cc/xla/.
//
// A bounded dynamic shape, as after tf.boolean_mask, has a size that is known only at run time, and
// a buffer that is padded to a bound. A custom call takes static shapes only. So each array is
// packed into the front of its buffer, and one more operand holds the true sizes.

#ifndef TPS_TENSORFLOW_XLA_CALL_H_
#define TPS_TENSORFLOW_XLA_CALL_H_

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/core/shapes.h"
#include "cc/tensorflow/status.h"
#include "xla/hlo/builder/lib/slicing.h"
#include "xla/hlo/builder/xla_builder.h"
#include "xla/shape_util.h"

namespace tps::glue {

inline constexpr char kXlaTarget[] = "partial_sum";
inline constexpr char kXlaGraphTarget[] = "partial_sum_graph";

template <class T>
T Value(absl::StatusOr<T> found) {
  Check(found.status());
  return *std::move(found);
}

struct Size {
  int64_t bound;
  std::optional<xla::XlaOp> dynamic = std::nullopt;  // an int64 scalar

  xla::XlaOp Emit(xla::XlaBuilder* builder) const {
    return dynamic ? *dynamic : xla::ConstantR0<int64_t>(builder, bound);
  }
};
using Sizes = std::vector<Size>;

inline Sizes SizesOf(xla::XlaOp array) {
  const xla::Shape shape = Value(array.builder()->GetShape(array));
  Sizes sizes;
  for (const int64_t bound : shape.dimensions()) {
    const int at = sizes.size();
    Size& size = sizes.emplace_back(Size{bound});
    if (shape.is_dynamic_dimension(at)) {
      size.dynamic = xla::ConvertElementType(xla::GetDimensionSize(array, at), xla::S64);
    }
  }
  return sizes;
}

inline Shape BoundsOf(const Sizes& sizes) {
  Shape bounds;
  for (const Size& size : sizes) bounds.push_back(size.bound);
  return bounds;
}

inline xla::XlaOp WithSizes(xla::XlaOp array, const Sizes& sizes) {
  for (size_t at = 0; at < sizes.size(); ++at) {
    if (!sizes[at].dynamic) continue;
    array = xla::SetDimensionSize(array, xla::ConvertElementType(*sizes[at].dynamic, xla::S32), at);
  }
  return array;
}

enum class Direction { kPack, kUnpack };

// Moves the elements of a static array between their padded and their packed places. They are the
// same if only the first dimension is dynamic.
inline xla::XlaOp Move(xla::XlaOp array, const Sizes& sizes, Direction direction) {
  int rank = sizes.size();
  int64_t runs = 1, run_length = 1;
  while (rank > 0 && !sizes[rank - 1].dynamic) run_length *= sizes[--rank].bound;
  for (int at = 0; at < rank; ++at) runs *= sizes[at].bound;
  if (rank <= 1 || runs * run_length == 0) return array;

  xla::XlaBuilder* builder = array.builder();
  const xla::XlaOp one = xla::ConstantR0<int64_t>(builder, 1);
  xla::XlaOp rest = xla::Iota(builder, xla::S64, runs), stride = one;
  xla::XlaOp source = xla::ConstantR0<int64_t>(builder, 0);
  for (int at = rank; at-- > 0;) {
    xla::XlaOp to = xla::Max(sizes[at].Emit(builder), one);
    xla::XlaOp from = xla::ConstantR0<int64_t>(builder, sizes[at].bound);
    if (direction == Direction::kUnpack) std::swap(from, to);
    source = source + rest % to * stride;
    rest = rest / to;
    stride = stride * from;
  }
  const xla::XlaOp moved =
      xla::TorchIndexSelect(xla::Reshape(array, {runs, run_length}), source, 0);
  return xla::Reshape(moved, BoundsOf(sizes));
}

class XlaCall {
 public:
  XlaCall(xla::XlaBuilder* builder, const char* op) : builder_(builder) { SetText("op", op); }

  // `value` is in the syntax of MLIR.
  void Set(const char* attribute, const std::string& value) {
    attributes_.push_back(absl::StrCat(attribute, " = ", value));
  }

  void SetText(const char* attribute, const std::string& text) {
    std::string escaped;
    for (const unsigned char byte : text)
      absl::StrAppend(&escaped, "\\", absl::Hex(byte, absl::kZeroPad2));
    Set(attribute, '"' + escaped + '"');
  }

  void AddOperand(const char* name, xla::XlaOp array) {
    const Sizes sizes = SizesOf(array);
    for (size_t at = 0; at < sizes.size(); ++at) {
      if (sizes[at].dynamic) array = xla::RemoveDynamicDimension(array, at);
    }
    AddPackedOperand(name, Move(array, sizes, Direction::kPack), sizes);
  }

  void AddPackedOperand(const char* name, xla::XlaOp array, const Sizes& sizes) {
    names_.push_back(name);
    operands_.push_back(array);
    operand_shapes_.push_back(RowMajor(Value(builder_->GetShape(array)).element_type(), sizes));
    operand_sizes_.insert(operand_sizes_.end(), sizes.begin(), sizes.end());
  }

  void AddResult(xla::PrimitiveType type, const Sizes& sizes) {
    result_shapes_.push_back(RowMajor(type, sizes));
    result_sizes_.push_back(sizes);
  }

  // An operand that is a result too, in the same buffer.
  void AddWrittenOperand(const char* name, xla::XlaOp array) {
    const int64_t result = result_shapes_.size(), operand = operands_.size();
    aliases_.push_back({{result}, {operand, {}}});
    AddOperand(name, array);
    AddResult(operand_shapes_.back().element_type(), SizesOf(array));
  }

  // Dynamic sizes take a wait to read, and XLA refuses to capture a call that launches nothing.
  bool CanJoinGraph() const { return !IsDynamic() && !HasNoElements(); }

  // Makes it a call that XLA may capture in a CUDA graph. It must come after the results.
  void JoinGraph(int64_t scratch_bytes) {
    target_ = kXlaGraphTarget;
    result_shapes_.push_back(RowMajor(xla::U8, {{scratch_bytes}}));
  }

  // Returns the results.
  std::vector<xla::XlaOp> Emit() && {
    if (IsDynamic()) AddSizes();
    SetText("operands", absl::StrJoin(names_, " "));
    // XLA would drop a call whose results have no elements, and with it the check of the indices.
    const bool must_run = HasNoElements();
    const xla::XlaOp tuple = xla::CustomCallWithLayout(
        builder_, target_, operands_, xla::ShapeUtil::MakeTupleShape(result_shapes_),
        operand_shapes_, "{" + absl::StrJoin(attributes_, ", ") + "}", must_run, aliases_,
        /*literal=*/nullptr, xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
    std::vector<xla::XlaOp> results;
    for (const Sizes& sizes : result_sizes_) {
      const xla::XlaOp packed = xla::GetTupleElement(tuple, results.size());
      results.push_back(WithSizes(Move(packed, sizes, Direction::kUnpack), sizes));
    }
    return results;
  }

 private:
  static xla::Shape RowMajor(xla::PrimitiveType type, const Sizes& sizes) {
    int64_t elements = 1;
    for (const Size& size : sizes) elements = CheckedProduct(elements, size.bound);
    return Value(xla::ShapeUtil::MakeValidatedShape(type, BoundsOf(sizes)));
  }

  bool HasNoElements() const { return xla::ShapeUtil::IsZeroElementArray(result_shapes_[0]); }

  Sizes AllSizes() const {
    Sizes all = operand_sizes_;
    for (const Sizes& sizes : result_sizes_) all.insert(all.end(), sizes.begin(), sizes.end());
    return all;
  }

  bool IsDynamic() const {
    const Sizes all = AllSizes();
    return std::any_of(all.begin(), all.end(), [](Size size) { return size.dynamic; });
  }

  void AddSizes() {
    std::vector<xla::XlaOp> entries;
    for (const Size& size : AllSizes()) entries.push_back(xla::Broadcast(size.Emit(builder_), {1}));
    AddOperand("sizes", xla::ConcatInDim(builder_, entries, 0));
  }

  xla::XlaBuilder* builder_;
  const char* target_ = kXlaTarget;
  std::vector<std::string> attributes_, names_;
  std::vector<xla::XlaOp> operands_;
  std::vector<xla::Shape> operand_shapes_, result_shapes_;
  std::vector<std::pair<xla::ShapeIndex, std::pair<int64_t, xla::ShapeIndex>>> aliases_;
  Sizes operand_sizes_;
  std::vector<Sizes> result_sizes_;
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_XLA_CALL_H_
