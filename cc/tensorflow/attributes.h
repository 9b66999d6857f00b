// The ops' attributes, read and checked once for shape functions and kernels.

#ifndef TPS_TENSORFLOW_ATTRIBUTES_H_
#define TPS_TENSORFLOW_ATTRIBUTES_H_

#include <optional>
#include <vector>

#include "cc/core/problem.h"
#include "tensorflow/core/framework/types.h"

namespace tps::glue {

enum class Op { kPool, kSpread, kSoftmax };

// Where each operand is among an op's inputs, if it has it.
struct Inputs {
  std::optional<int> x_shape, x, groups, num_groups, mask, weights, gather;
};

// Of Pool, Spread or Softmax. The upstreams of Spread are its first inputs.
struct Attributes {
  Attributes() = default;
  // From an InferenceContext or an OpKernelConstruction. Throws InvalidArgument.
  template <class Node>
  Attributes(Op op, const Node& node);

  // shape_of(input) gives an input's Shape.
  template <class ShapeOf>
  Signature SignatureOf(Shape x, ShapeOf shape_of) const {
    const auto optional = [&](std::optional<int> input) {
      return input ? std::optional<Shape>(shape_of(*input)) : std::nullopt;
    };
    return {grouping,
            axis,
            std::move(x),
            optional(inputs.groups).value_or(Shape()),
            optional(inputs.mask),
            optional(inputs.weights),
            optional(inputs.gather)};
  }

  Inputs inputs;
  DType dtype;
  int parts;  // 2 for complex data
  Grouping grouping;
  std::optional<int64_t> axis;
  std::vector<Reduction> reductions;
  std::vector<int64_t> empty;  // of Pool
  bool sparse = false;         // of Spread
};

// Throws InvalidArgument for a type that the core does not have.
DType CoreType(tensorflow::DataType type);

// Takes the number of groups for ids from an upstream gradient, and throws unless it has the shape
// of the result.
void MatchUpstream(const Shape& upstream, Problem& problem);

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_ATTRIBUTES_H_
