// A plain view of a framework's buffer.

#ifndef TPS_CORE_ARRAY_H_
#define TPS_CORE_ARRAY_H_

#include <cstdint>
#include <string>

#include "cc/core/dtype.h"
#include "cc/core/indices.h"
#include "cc/core/shapes.h"

namespace tps {

// The type of an array's elements. Backends see bools as bytes, and complex numbers as pairs.
struct Element {
  static Element Of(DType dtype) { return {dtype, IsFloat(dtype) ? kFloat : kInteger}; }

  int parts() const { return kind == kComplex ? 2 : 1; }
  int64_t bytes() const { return parts() * SizeOf(storage); }
  std::string name() const;
  bool operator==(const Element& other) const {
    return storage == other.storage && kind == other.kind;
  }

  DType storage = DType::kFloat32;
  Kind kind = kFloat;
};

struct Array {
  // These throw InvalidArgument unless the array is as stated.
  void ExpectElement(const char* name, Element expected) const;
  void ExpectIndices(const char* name) const;
  void ExpectShape(const char* name, const Shape& expected) const;
  void ExpectRank(const char* name, size_t rank) const;

  // Throws ResourceExhausted for more than any memory holds.
  int64_t bytes() const;

  Element element;
  Shape shape = {};
  void* data = nullptr;
};

Indices IndicesOf(const Array& array);

}  // namespace tps

#endif  // TPS_CORE_ARRAY_H_
