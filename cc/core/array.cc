#include "cc/core/array.h"

#include "cc/core/error.h"

namespace tps {

std::string Element::name() const {
  const std::string bits = std::to_string(8 * bytes());
  switch (kind) {
    case kFloat:
      return (storage == DType::kBFloat16 ? "bfloat" : "float") + bits;
    case kInteger:
      return (storage >= DType::kUInt8 ? "uint" : "int") + bits;
    case kComplex:
      return "complex" + bits;
    case kBool:
      break;
  }
  return "bool";
}

void Array::ExpectElement(const char* name, Element expected) const {
  if (!(element == expected)) Fail(name, " must be ", expected.name(), ", not ", element.name());
}

void Array::ExpectIndices(const char* name) const {
  if (element == Element::Of(DType::kInt32) || element == Element::Of(DType::kInt64)) return;
  Fail(name, " must be int32 or int64, not ", element.name());
}

void Array::ExpectShape(const char* name, const Shape& expected) const {
  if (shape == expected) return;
  Fail(name, " must have shape ", ToString(expected), ", not ", ToString(shape));
}

void Array::ExpectRank(const char* name, size_t rank) const {
  if (shape.size() == rank) return;
  Fail(name, " must be a ", rank ? "vector" : "scalar", ", not of shape ", ToString(shape));
}

int64_t Array::bytes() const {
  int64_t count = 1;
  for (const int64_t size : shape) count = CheckedProduct(count, size);
  return count * element.bytes();
}

Indices IndicesOf(const Array& array) {
  return {array.data, array.element == Element::Of(DType::kInt64)};
}

}  // namespace tps
