// The ops' attributes and inputs as a call of the core, for shape functions and kernels.

#ifndef TPS_TENSORFLOW_ATTRIBUTES_H_
#define TPS_TENSORFLOW_ATTRIBUTES_H_

#include <optional>

#include "cc/core/call.h"
#include "cc/core/select_call.h"
#include "tensorflow/core/framework/types.h"

namespace tps::glue {

// Where each operand is among an op's inputs, if it has it.
struct Inputs {
  std::optional<int> x_shape, x, groups, num_groups, mask, weights, gather;
};

// Of Pool, Spread, Softmax or Scan. The upstreams of Spread are its first inputs, and any sorted
// edges follow the gather.
struct Attributes {
  Attributes() = default;
  // From an InferenceContext or an OpKernelConstruction. Throws InvalidArgument. Of a Select, it
  // reads only the operands that a Pool has too.
  template <class Node>
  Attributes(Op op, const Node& node, bool selects = false);

  // The call, after fill(input, array) has given each operand its shape and any data. Spread's
  // x_shape is left to the caller.
  template <class Fill>
  Call Filled(Fill fill) const {
    Call filled = call;
    for (const auto& [input, array] : {std::pair{inputs.x, &filled.x},
                                       {inputs.groups, &filled.groups},
                                       {inputs.num_groups, &filled.num_groups},
                                       {inputs.mask, &filled.mask},
                                       {inputs.weights, &filled.weights},
                                       {inputs.gather, &filled.gather}}) {
      if (input) fill(*input, **array);
    }
    for (size_t at = 0; at < filled.upstreams.size(); ++at) fill(at, filled.upstreams[at]);
    for (size_t at = 0; at < filled.sorted_edges.size(); ++at) {
      fill(*inputs.gather + 1 + at, filled.sorted_edges[at]);
    }
    if (!inputs.x_shape) filled.like_x = *filled.x;
    return filled;
  }

  Inputs inputs;
  Call call;  // with types, but no shapes or data
};

// Its last input is `empty`.
struct SelectAttributes {
  SelectAttributes() = default;
  template <class Node>
  explicit SelectAttributes(const Node& node);

  Attributes rows;
  SelectCall call;  // with types, but no shapes or data
};

// Throws InvalidArgument for a type that the core does not have.
Element ElementOf(tensorflow::DataType type);

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_ATTRIBUTES_H_
