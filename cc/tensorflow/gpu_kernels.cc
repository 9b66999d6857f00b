// The CUDA backend on TensorFlow's stream and allocator. Only a CUDA build has this file.
//
// TensorFlow makes the card's context current before it calls a kernel. Operands that are not
// marked HostMemory arrive in device memory, int32 ones included.

#include <string>
#include <vector>

#include "cc/cuda/backend.h"
#include "cc/tensorflow/kernels.h"
#include "xla/stream_executor/stream.h"

namespace tps::glue {
namespace {

class GpuDevice : public cuda::Device {
 public:
  explicit GpuDevice(OpKernelContext* context) : context_(context) {}

  void* stream() const override {
    return context_->op_device_context()->stream()->platform_specific_handle().stream;
  }

  // The scratch is released while its kernels may still be queued. That is safe, as for stock ops:
  // whatever gets the memory next is ordered behind them.
  void* Allocate(int64_t bytes) override {
    Reserve(bytes);
    Check(context_->allocate_temp(tensorflow::DT_INT8, {bytes}, &scratch_.emplace_back()));
    return scratch_.back().data();
  }

  bool can_raise() const override { return true; }

  int32_t* NewFlag() override {
    tensorflow::AllocatorAttributes pinned;
    pinned.set_on_host(true);
    pinned.set_gpu_compatible(true);
    Check(context_->allocate_temp(tensorflow::DT_INT32, {}, &scratch_.emplace_back(), pinned));
    return &(scratch_.back().scalar<int32_t>()() = 0);
  }

  void Then(const void* report, int64_t bytes, std::function<void(const void*)> next) override {
    std::vector<char> copy(bytes);
    cuda::CopyToHost(copy.data(), report, bytes, *this);
    next(copy.data());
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
    const auto stats = context_->device()->GetAllocator({})->GetStats();
    const int64_t limit = stats ? stats->bytes_limit.value_or(0) : 0;
    if (limit <= 0 || reserved_ <= limit) return;
    Fail<ResourceExhausted>("the result and its scratch need at least ", reserved_ >> 20,
                            " MiB, and TensorFlow has ", limit >> 20, " MiB of this GPU",
                            kHugeIdAdvice);
  }

 private:
  OpKernelContext* context_;
  std::vector<Tensor> scratch_;
  int64_t reserved_ = 0;
};

bool RegisterKernels() {
  using ::tensorflow::DEVICE_GPU;
  REGISTER_KERNEL_BUILDER(Name("PartialSum>Pool").Device(DEVICE_GPU).HostMemory("num_groups"),
                          PoolKernel<GpuDevice>);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>Spread").Device(DEVICE_GPU).HostMemory("x_shape"),
                          SpreadKernel<GpuDevice>);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>Softmax").Device(DEVICE_GPU).HostMemory("num_groups"),
                          SoftmaxKernel<GpuDevice>);
  REGISTER_KERNEL_BUILDER(Name("PartialSum>WindowRanges").Device(DEVICE_GPU).HostMemory("window"),
                          WindowRangesKernel<GpuDevice>);
  return true;
}

// Without GPU kernels TensorFlow places the ops on the CPU, where they at least work.
[[maybe_unused]] const bool registered = !cuda::DriverIsTooOld() && RegisterKernels();

}  // namespace
}  // namespace tps::glue

// For the Python package. It starts CUDA.
extern "C" __attribute__((visibility("default"))) const char* tps_gpu_obstacle() {
  static const std::string obstacle = tps::cuda::Obstacle();
  return obstacle.c_str();
}
