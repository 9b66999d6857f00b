// The CPU backend on TensorFlow's thread pool and allocator.

#include <memory>

#include "cc/cpu/backend.h"
#include "cc/cpu/rolling.h"
#include "cc/cpu/select.h"
#include "cc/tensorflow/kernels.h"
#include "cc/tensorflow/rolling.h"
#include "cc/tensorflow/variables.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace tps::glue {
namespace {

class CpuDevice : public cpu::Host {
 public:
  explicit CpuDevice(OpKernelContext* context)
      : context_(context), pool_(context->device()->tensorflow_cpu_worker_threads()) {}

  int threads() const override { return pool_->num_threads; }

  void Schedule(std::function<void()> task) override { pool_->workers->Schedule(std::move(task)); }

 private:
  std::shared_ptr<void> Allocate(int64_t bytes) override {
    const auto owner =
        std::make_shared<Tensor>(NewTensor(*context_, tensorflow::DT_INT8, {bytes}, {}));
    return {owner, owner->data()};
  }

  // An allocator that keeps statistics also keeps what it once had.
  int64_t IdleBytes() const override {
    const auto stats = context_->device()->GetAllocator({})->GetStats();
    return stats ? stats->peak_bytes_in_use - stats->bytes_in_use : 0;
  }

  OpKernelContext* context_;
  const tensorflow::DeviceBase::CpuWorkerThreads* pool_;
  // As on the pool's threads, so that the bits do not depend on which thread took a group.
  tensorflow::port::ScopedFlushDenormal flush_;
};

template <class AnyOp>
class CpuKernel : public tensorflow::OpKernel {
 public:
  explicit CpuKernel(OpKernelConstruction* construction)
      : OpKernel(construction), op_(construction) {}

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES_OK(context, ToStatus([&] {
                     CpuDevice device(context);
                     op_.RunOn(*context, device);
                   }));
  }

 private:
  const AnyOp op_;
};

class SortEdgesOp {
 public:
  explicit SortEdgesOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("by_rows", &by_rows_));
  }

  void RunOn(OpKernelContext& context, CpuDevice& device) const {
    if (context.num_inputs() > 3) Fail("mask takes at most one tensor");
    EdgesCall call = {ArrayOf(context.input(0)), ArrayOf(context.input(1)), {}, by_rows_};
    if (context.num_inputs() == 3) call.mask = ArrayOf(context.input(2));
    SortEdges(call, static_cast<int32_t*>(OutputsOf(context, device)(0, call.Result())), device);
  }

 private:
  bool by_rows_ = false;
};

class UpdateRowsOp {
 public:
  explicit UpdateRowsOp(OpKernelConstruction* construction) {
    OP_REQUIRES_OK(construction, construction->GetAttr("has_padding", &has_padding_));
  }

  void RunOn(OpKernelContext& context, CpuDevice& device) const {
    const int count = context.num_inputs() - 3;
    const LockedVariables variables(context, count, context.input_dtype(count));
    const auto operand = [&](int at) { return ArrayOf(context.input(count + at)); };
    UpdateRows({variables.arrays(), operand(0), operand(1), operand(2), has_padding_}, device);
  }

 private:
  bool has_padding_ = false;
};

using ::tensorflow::DEVICE_CPU;

REGISTER_KERNEL_BUILDER(Name("PartialSum>Pool").Device(DEVICE_CPU), CpuKernel<PoolOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Spread").Device(DEVICE_CPU), CpuKernel<SpreadOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Select").Device(DEVICE_CPU), CpuKernel<SelectOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Softmax").Device(DEVICE_CPU), CpuKernel<SoftmaxOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>LogSoftmax").Device(DEVICE_CPU), CpuKernel<LogSoftmaxOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Scan").Device(DEVICE_CPU), CpuKernel<ScanOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>SortEdges").Device(DEVICE_CPU), CpuKernel<SortEdgesOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>UpdateRows").Device(DEVICE_CPU), CpuKernel<UpdateRowsOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>WindowRanges").Device(DEVICE_CPU),
                        CpuKernel<WindowRangesOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>RollingRanges").Device(DEVICE_CPU),
                        CpuKernel<RollingRangesOp>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>PoolLastRows").Device(DEVICE_CPU),
                        CpuKernel<PoolLastRowsOp>);

}  // namespace
}  // namespace tps::glue
