// What the OpKernels of every backend do: an op reads its attributes once, and then runs calls.
//
// A Device lives for one call. Its Reserve(bytes, allocate) makes each output, and may throw
// ResourceExhausted. `x_shape`, `num_groups` and `window` are read on the host.

#ifndef TPS_TENSORFLOW_KERNELS_H_
#define TPS_TENSORFLOW_KERNELS_H_

#include <string>

#include "cc/tensorflow/attributes.h"
#include "cc/tensorflow/status.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tps::glue {

using ::tensorflow::OpKernelConstruction;
using ::tensorflow::OpKernelContext;
using ::tensorflow::Tensor;

inline Shape ShapeOf(const Tensor& tensor) {
  const auto sizes = tensor.shape().dim_sizes();
  return Shape(sizes.begin(), sizes.end());
}

inline Array ArrayOf(const Tensor& tensor) {
  return {ElementOf(tensor.dtype()), ShapeOf(tensor), tensor.data()};
}

inline Tensor NewTensor(OpKernelContext& context, tensorflow::DataType type,
                        const tensorflow::TensorShape& shape,
                        tensorflow::AllocatorAttributes where) {
  // An allocator would wait ten seconds for memory to come free, which is worth it only on a card.
  tensorflow::AllocationAttributes how;
  how.retry_on_failure = context.op_device_context() != nullptr;
  Tensor tensor;
  Check(context.allocate_temp(type, shape, &tensor, where, how));
  return tensor;
}

inline void* NewOutput(OpKernelContext& context, int at, const Shape& sizes) {
  tensorflow::TensorShape shape;
  Check(tensorflow::TensorShape::BuildTensorShape(sizes, &shape));
  const Tensor tensor =
      NewTensor(context, context.expected_output_dtype(at), shape, context.output_alloc_attr(at));
  context.set_output(at, tensor);
  return tensor.data();
}

template <class Device>
Outputs OutputsOf(OpKernelContext& context, Device& device) {
  return [&context, &device](int at, const Array& form) {
    return device.Reserve(form.bytes(), [&] { return NewOutput(context, at, form.shape); });
  };
}

template <Op kOp>
class GroupOp {
 public:
  explicit GroupOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { attributes_ = {kOp, *construction}; }));
  }

  template <class Device>
  void RunOn(OpKernelContext& context, Device& device) const {
    const Outputs outputs = OutputsOf(context, device);
    Call call = attributes_.Filled([&](int input, Array& array) {
      array.shape = ShapeOf(context.input(input));
      array.data = context.input(input).data();
    });
    if (kOp == Op::kSpread) {
      const Array sizes = ArrayOf(context.input(*attributes_.inputs.x_shape));
      sizes.ExpectRank("x_shape", 1);
      const int64_t* first = static_cast<const int64_t*>(sizes.data);
      call.like_x.shape.assign(first, first + sizes.shape[0]);
      if (!call.sparse) outputs(kSparseRows, {sizes.element, {0}});
      if (call.wanted == Wanted::kWeights) outputs(kXGradient, {call.like_x.element, {0}});
      if (call.wanted == Wanted::kX && call.weights) {
        outputs(kWeightsGradient, {call.weights->element, {0}});
      }
    }
    Run(call, outputs, device);
  }

 private:
  Attributes attributes_;
};

using PoolOp = GroupOp<Op::kPool>;
using SpreadOp = GroupOp<Op::kSpread>;
using SoftmaxOp = GroupOp<Op::kSoftmax>;
using LogSoftmaxOp = GroupOp<Op::kLogSoftmax>;
using ScanOp = GroupOp<Op::kScan>;

class SelectOp {
 public:
  explicit SelectOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { attributes_ = SelectAttributes(*construction); }));
  }

  template <class Device>
  void RunOn(OpKernelContext& context, Device& device) const {
    SelectCall call = attributes_.call;
    call.rows = attributes_.rows.Filled(
        [&](int input, Array& array) { array = ArrayOf(context.input(input)); });
    call.empty = ArrayOf(context.input(context.num_inputs() - 1));
    Run(call, OutputsOf(context, device), device);
  }

 private:
  SelectAttributes attributes_;
};

class WindowRangesOp {
 public:
  explicit WindowRangesOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("closed", &closed_));
  }

  template <class Device>
  void RunOn(OpKernelContext& context, Device& device) const {
    if (context.num_inputs() > 3) Fail("lengths takes at most one tensor");
    WindowsCall call = {ArrayOf(context.input(0)), ArrayOf(context.input(1)), {}, closed_};
    if (context.num_inputs() == 3) call.lengths = ArrayOf(context.input(2));
    Run(call, OutputsOf(context, device), device);
  }

 private:
  std::string closed_;
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_KERNELS_H_
