// Variables that an op writes in place.

#ifndef TPS_TENSORFLOW_VARIABLES_H_
#define TPS_TENSORFLOW_VARIABLES_H_

#include <map>
#include <mutex>
#include <vector>

#include "cc/tensorflow/kernels.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tensorflow/core/framework/tensor_util.h"

namespace tps::glue {

// Holds the first `count` inputs, which are in host memory, for as long as it lives.
class LockedVariables {
 public:
  LockedVariables(OpKernelContext& context, int count, tensorflow::DataType type)
      : variables_(count) {
    for (int at = 0; at < count; ++at) {
      if (context.input(at).NumElements() != 1) Fail("each of variables must be one variable");
      const auto& handle = context.input(at).flat<tensorflow::ResourceHandle>()(0);
      Check(tensorflow::LookupResource(&context, handle, &variables_[at]));
      if (!locks_.try_emplace(variables_[at]->mu()).second) Fail("a variable is given twice");
    }
    for (auto& [mutex, lock] : locks_) lock = std::unique_lock(*mutex);
    for (const auto& variable : variables_) {
      Tensor& tensor = *variable->tensor();
      if (!variable->is_initialized || tensor.dtype() != type) {
        Fail("each variable must have a value, of the gradient's dtype");
      }
      // What has been read from a variable must not change.
      if (!tensor.RefCountIsOne()) tensor = tensorflow::tensor::DeepCopy(tensor);
    }
  }

  std::vector<Array> arrays() const {
    std::vector<Array> all;
    for (const auto& variable : variables_) all.push_back(ArrayOf(*variable->tensor()));
    return all;
  }

 private:
  std::vector<tensorflow::core::RefCountPtr<tensorflow::Var>> variables_;
  // All ops lock in the order of the addresses.
  std::map<tensorflow::mutex*, std::unique_lock<tensorflow::mutex>> locks_;
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_VARIABLES_H_
