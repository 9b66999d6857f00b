// The OpKernels, for any backend.
//
// A Device is made from the OpKernelContext, lives for one call, and derives from what the
// backend's functions take, which is how they are found. Its Reserve(bytes) is told of each output,
// and may throw ResourceExhausted. `x_shape`, `num_groups` and `window` are read on the host.

#ifndef TPS_TENSORFLOW_KERNELS_H_
#define TPS_TENSORFLOW_KERNELS_H_

#include <string>

#include "cc/core/windows.h"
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

inline Indices IndicesOf(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype() == tensorflow::DT_INT64};
}

inline void CheckRank(const char* name, const Tensor& tensor, int rank) {
  if (tensor.dims() == rank) return;
  Fail(name, " must be a ", rank ? "vector" : "scalar", ", not of shape ",
       ToString(ShapeOf(tensor)));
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

template <class Device>
class Kernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) final {
    OP_REQUIRES_OK(context, ToStatus([&] {
                     Device device(context);
                     Run(*context, device);
                   }));
  }

 protected:
  virtual void Run(OpKernelContext& context, Device& device) const = 0;

  static void* Output(OpKernelContext& context, Device& device, int at, const Shape& sizes) {
    tensorflow::TensorShape shape;
    Check(tensorflow::TensorShape::BuildTensorShape(sizes, &shape));
    device.Reserve(CheckedProduct(shape.num_elements(),
                                  tensorflow::DataTypeSize(context.expected_output_dtype(at))));
    const Tensor tensor =
        NewTensor(context, context.expected_output_dtype(at), shape, context.output_alloc_attr(at));
    context.set_output(at, tensor);
    return tensor.data();
  }
};

template <class Device, Op kOp>
class GroupKernel : public Kernel<Device> {
 public:
  explicit GroupKernel(OpKernelConstruction* construction) : Kernel<Device>(construction) {
    OP_REQUIRES_OK(construction, ToStatus([&] { attributes_ = {kOp, *construction}; }));
  }

 protected:
  Problem ReadProblem(OpKernelContext& context, Device& device, Shape x_shape) const {
    const Inputs& inputs = attributes_.inputs;
    const auto shape_of = [&](int input) { return ShapeOf(context.input(input)); };
    Problem problem(attributes_.SignatureOf(std::move(x_shape), shape_of), attributes_.dtype,
                    attributes_.parts);
    if (inputs.x) problem.x = context.input(*inputs.x).data();
    if (inputs.groups) problem.index = IndicesOf(context.input(*inputs.groups));
    if (inputs.mask) problem.mask = static_cast<const bool*>(context.input(*inputs.mask).data());
    if (inputs.weights) problem.weights = context.input(*inputs.weights).data();
    if (inputs.gather) problem.gather = IndicesOf(context.input(*inputs.gather));
    if (inputs.num_groups) {
      const Tensor& count = context.input(*inputs.num_groups);
      CheckRank("num_groups", count, 0);
      problem.SetGroups(count.scalar<int64_t>()());
    } else if (kOp != Op::kSpread && problem.grouping() == Grouping::kIds) {
      problem.SetGroups(CountGroups(problem, device));
    }
    return problem;
  }

  Attributes attributes_;
};

template <class Device>
class PoolKernel : public GroupKernel<Device, Op::kPool> {
  using GroupKernel<Device, Op::kPool>::GroupKernel;

  void Run(OpKernelContext& context, Device& device) const override {
    const Attributes& attributes = this->attributes_;
    const Problem problem = this->ReadProblem(context, device, ShapeOf(context.input(0)));
    std::vector<Result> results;
    for (size_t at = 0; at < attributes.reductions.size(); ++at) {
      void* data = this->Output(context, device, at, problem.geometry.ResultShape());
      results.push_back(
          {attributes.reductions[at], data, static_cast<uint64_t>(attributes.empty[at])});
    }
    Pool(problem, results, device);
  }
};

template <class Device>
class SpreadKernel : public GroupKernel<Device, Op::kSpread> {
  using GroupKernel<Device, Op::kSpread>::GroupKernel;

  void Run(OpKernelContext& context, Device& device) const override {
    const Attributes& attributes = this->attributes_;
    Shape shape = ShapeOfX(context);
    Problem problem = this->ReadProblem(context, device, shape);
    std::vector<Upstream> upstreams;
    for (size_t at = 0; at < attributes.reductions.size(); ++at) {
      if (context.input(at).shape() != context.input(0).shape()) Fail("upstreams differ in shape");
      upstreams.push_back({attributes.reductions[at], context.input(at).data()});
    }
    MatchUpstream(ShapeOf(context.input(0)), problem);
    Gradients gradients;
    if (attributes.sparse) {
      gradients.allocate_rows = [&](int64_t count) -> SparseRows {
        shape[0] = count;
        return {static_cast<int64_t*>(this->Output(context, device, 1, {count})),
                this->Output(context, device, 0, shape)};
      };
    } else {
      gradients.x = this->Output(context, device, 0, shape);
      this->Output(context, device, 1, {0});
    }
    if (problem.weighted()) {
      gradients.weights = this->Output(context, device, 2, *problem.signature.weights);
    }
    Spread(problem, upstreams, gradients, device);
  }

  Shape ShapeOfX(OpKernelContext& context) const {
    const Inputs& inputs = this->attributes_.inputs;
    const Tensor& sizes = context.input(*inputs.x_shape);
    CheckRank("x_shape", sizes, 1);
    const int64_t* first = sizes.flat<int64_t>().data();
    const Shape shape(first, first + sizes.NumElements());
    for (const int64_t size : shape) {
      if (size < 0) Fail("x_shape holds the negative size ", size);
    }
    if (inputs.x && ShapeOf(context.input(*inputs.x)) != shape) {
      Fail("x_shape = ", ToString(shape), " is not the shape of x");
    }
    return shape;
  }
};

// The softmax of a group is the gradient of its logsumexp.
template <class Device>
class SoftmaxKernel : public GroupKernel<Device, Op::kSoftmax> {
  using GroupKernel<Device, Op::kSoftmax>::GroupKernel;

  void Run(OpKernelContext& context, Device& device) const override {
    const Problem problem = this->ReadProblem(context, device, ShapeOf(context.input(0)));
    Gradients gradients;
    gradients.x = this->Output(context, device, 0, problem.signature.x);
    Spread(problem, {{Reduction::kLogSumExp, nullptr}}, gradients, device);
  }
};

template <class Device>
class WindowRangesKernel : public Kernel<Device> {
 public:
  explicit WindowRangesKernel(OpKernelConstruction* construction) : Kernel<Device>(construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("closed", &closed_));
  }

 private:
  void Run(OpKernelContext& context, Device& device) const override {
    const Tensor &times = context.input(0), &window = context.input(1);
    CheckRank("times", times, 1);
    CheckRank("window", window, 0);
    if (context.num_inputs() > 3) Fail("lengths takes at most one tensor");
    Windows windows = WindowsOf(CoreType(window.dtype()), window.data(), closed_);
    windows.dtype = CoreType(times.dtype());
    windows.times = times.data();
    windows.rows = times.NumElements();
    if ((windows.has_lengths = context.num_inputs() == 3)) {
      CheckRank("lengths", context.input(2), 1);
      windows.lengths = IndicesOf(context.input(2));
      windows.series = context.input(2).NumElements();
    }
    void* ranges = this->Output(context, device, 0, {windows.rows, 2});
    WindowRanges(windows, static_cast<int64_t*>(ranges), device);
  }

  std::string closed_;
};

}  // namespace tps::glue

#endif  // TPS_TENSORFLOW_KERNELS_H_
