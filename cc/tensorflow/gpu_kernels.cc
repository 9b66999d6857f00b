// The CUDA backend on TensorFlow's stream and allocator. Only a CUDA build has this file.
//
// Operands that are not marked HostMemory arrive in device memory, int32 ones included.

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "cc/core/edges.h"
#include "cc/cuda/backend.h"
#include "cc/tensorflow/kernels.h"
#include "cc/tensorflow/rolling.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/platform/threadpool.h"
#include "xla/stream_executor/stream.h"

namespace tps::glue {
namespace {

using ::tensorflow::AsyncOpKernel;

// Its new name is missing from the older versions of TensorFlow.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
using DeviceBytes = stream_executor::DeviceMemoryBase;
#pragma GCC diagnostic pop

// One thread serves all events of a card, so it must not wait, as a step does to name a bad index
// or when memory is short. TensorFlow's pools may be full of ops that wait for this one.
tensorflow::thread::ThreadPool& ThreadsForLaterSteps() {
  static auto* const threads =
      new tensorflow::thread::ThreadPool(tensorflow::Env::Default(), "tf_partial_sum", 4);
  return *threads;
}

// One call, in steps. Each but the last ends in Then, and the next one starts when its report has
// reached the host. No two overlap. TensorFlow keeps the context and the operands until `done`.
class GpuCall final : public cuda::Device {
 public:
  template <class AnyOp>
  static void Start(const AnyOp& op, OpKernelContext& context, AsyncOpKernel::DoneCallback done) {
    auto* call = new GpuCall(context, std::move(done));
    call->Take([&] { op.RunOn(context, *call); });
  }

  void* stream() const override { return stream_.platform_specific_handle().stream; }

  // The scratch is released while its kernels may still be queued. That is safe, as for stock ops:
  // whatever gets the memory next is ordered behind them.
  void* Allocate(int64_t bytes) override {
    Reserve(bytes);
    return scratch_.emplace_back(NewTensor(context_, tensorflow::DT_INT8, {bytes}, {})).data();
  }

  bool can_raise() const override { return true; }

  int32_t* NewFlag() override { return new (NewPinned(sizeof(int32_t))) int32_t{0}; }

  void Then(const void* report, int64_t bytes, std::function<void(const void*)> next) override {
    report_ = DeviceBytes(const_cast<void*>(report), bytes);
    copy_ = bytes > 0 ? NewPinned(bytes) : nullptr;
    next_ = std::move(next);
  }

  // The allocator retries for seconds before it refuses, even what could never fit.
  template <class Allocation>
  auto Reserve(int64_t bytes, Allocation allocate) {
    Reserve(bytes);
    return allocate();
  }

  void Reserve(int64_t bytes) {
    constexpr int64_t kWorthAsking = int64_t{1} << 30;
    if ((reserved_ += bytes) < kWorthAsking) return;
    const auto stats = context_.device()->GetAllocator({})->GetStats();
    const int64_t limit = stats ? stats->bytes_limit.value_or(0) : 0;
    if (limit <= 0 || reserved_ <= limit) return;
    Fail<ResourceExhausted>("the result and its scratch need at least ", reserved_ >> 20,
                            " MiB, and TensorFlow has ", limit >> 20, " MiB of this GPU",
                            kHugeIdAdvice);
  }

 private:
  GpuCall(OpKernelContext& context, AsyncOpKernel::DoneCallback done)
      : context_(context),
        stream_(*context.op_device_context()->stream()),
        done_(std::move(done)) {}

  template <class Step>
  void Take(Step step) {
    absl::Status status = ToStatus([&] {
      // TensorFlow runs in the card's primary context, which is the one that this chooses.
      cuda::UseCard(context_.device()->tensorflow_accelerator_device_info()->gpu_id);
      step();
    });
    if (status.ok() && next_) {
      status = AwaitReport();
      if (status.ok()) return;
    }
    // Unlike device memory, this could be handed out again while a queued kernel may yet write it.
    if (is_pinned_in_use_) status.Update(AfterQueuedWork([pinned = std::move(pinned_)] {}));
    context_.SetStatus(status);
    const auto done = std::move(done_);
    delete this;
    done();
  }

  // Once it has succeeded, another thread owns this call.
  absl::Status AwaitReport() {
    if (copy_) TF_RETURN_IF_ERROR(stream_.Memcpy(copy_, report_, report_.size()));
    return AfterQueuedWork([this] {
      is_pinned_in_use_ = false;
      ThreadsForLaterSteps().Schedule(
          [this] { Take([this] { std::exchange(next_, nullptr)(copy_); }); });
    });
  }

  absl::Status AfterQueuedWork(std::function<void()> task) {
    auto* device = static_cast<tensorflow::Device*>(context_.device());
    return context_.op_device_context()->ThenExecute(device, &stream_, std::move(task));
  }

  // Kernels can write it, and a copy to any other host memory would wait for the stream.
  void* NewPinned(int64_t bytes) {
    tensorflow::AllocatorAttributes pinned;
    pinned.set_on_host(true);
    pinned.set_gpu_compatible(true);
    is_pinned_in_use_ = true;
    return pinned_.emplace_back(NewTensor(context_, tensorflow::DT_INT8, {bytes}, pinned)).data();
  }

  OpKernelContext& context_;
  stream_executor::Stream& stream_;
  AsyncOpKernel::DoneCallback done_;
  std::vector<Tensor> scratch_, pinned_;
  int64_t reserved_ = 0;
  bool is_pinned_in_use_ = false;
  DeviceBytes report_;
  void* copy_ = nullptr;
  std::function<void(const void*)> next_;
};

template <class AnyOp>
class GpuKernel : public AsyncOpKernel {
 public:
  explicit GpuKernel(OpKernelConstruction* construction)
      : AsyncOpKernel(construction), op_(construction) {}

  void ComputeAsync(OpKernelContext* context, DoneCallback done) override {
    GpuCall::Start(op_, *context, std::move(done));
  }

 private:
  const AnyOp op_;
};

// On a card each call sorts for itself.
class NoSortKernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    Tensor* none;
    OP_REQUIRES_OK(context, context->allocate_output(0, {kRowsOfSortedEdges, 0}, &none));
  }
};

// Eager TensorFlow takes the input after an empty list for a member of it. If that list were
// HostMemory, int32 indices would go to the host and back. So an empty one has its own kernel.
#define TPS_REGISTER_WITH_NUM_GROUPS(name, AnyOp)                                          \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_GPU).HostMemory("num_groups"),          \
                          GpuKernel<AnyOp>);                                               \
  REGISTER_KERNEL_BUILDER(                                                                 \
      Name(name).Device(DEVICE_GPU).AttrConstraint("Nnum_groups", int64_t{0}).Priority(1), \
      GpuKernel<AnyOp>)

bool RegisterKernels() {
  using ::tensorflow::DEVICE_GPU;
  TPS_REGISTER_WITH_NUM_GROUPS("PartialSum>Pool", PoolOp);
  TPS_REGISTER_WITH_NUM_GROUPS("PartialSum>Softmax", SoftmaxOp);
  TPS_REGISTER_WITH_NUM_GROUPS("PartialSum>Select", SelectOp);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>Spread").Device(DEVICE_GPU).HostMemory("x_shape"),
                          GpuKernel<SpreadOp>);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>SortEdges").Device(DEVICE_GPU), NoSortKernel);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>WindowRanges").Device(DEVICE_GPU).HostMemory("window"),
                          GpuKernel<WindowRangesOp>);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>RollingRanges").Device(DEVICE_GPU),
                          GpuKernel<RollingRangesOp>);
  return true;
}

// Without GPU kernels TensorFlow places the ops on the CPU, where they at least work.
[[maybe_unused]] const bool registered = !cuda::DriverIsTooOld() && RegisterKernels();

}  // namespace
}  // namespace tps::glue

// For the Python package. It starts CUDA.
extern "C" __attribute__((visibility("default"))) const char* tps_gpu_obstacle(const int* cards,
                                                                               int count) {
  thread_local std::string obstacle;
  obstacle = tps::cuda::Obstacle({cards, cards + count});
  return obstacle.c_str();
}
