// Variables that an op writes in place.

#ifndef TPS_TENSORFLOW_VARIABLES_H_
#define TPS_TENSORFLOW_VARIABLES_H_

#include <memory>
#include <set>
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
    std::set<tensorflow::Var*> by_address;  // all ops lock in that order
    for (int at = 0; at < count; ++at) {
      if (context.input(at).NumElements() != 1) Fail("each of variables must be one variable");
      const auto& handle = context.input(at).flat<tensorflow::ResourceHandle>()(0);
      Check(tensorflow::LookupResource(&context, handle, &variables_[at]));
      if (!by_address.insert(variables_[at].get()).second) Fail("a variable is given twice");
    }
    for (tensorflow::Var* variable : by_address) {
      variable->mu()->lock();
      locks_.emplace_back(variable->mu(), [](auto* mutex) { mutex->unlock(); });
    }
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
  std::vector<std::shared_ptr<void>> locks_;  // the name of the mutex differs between versions
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_VARIABLES_H_
