// The CPU backend on TensorFlow's thread pool and allocator.

#include <unistd.h>

#include <vector>

#include "cc/cpu/backend.h"
#include "cc/tensorflow/kernels.h"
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

  void* Allocate(int64_t bytes) override {
    Reserve(bytes);
    Check(context_->allocate_temp(tensorflow::DT_INT8, {bytes}, &scratch_.emplace_back()));
    return scratch_.back().data();
  }

  // The system grants any array that alone would fit, and kills the process when it uses them all.
  void Reserve(int64_t bytes) {
    static const int64_t memory = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    if ((reserved_ += bytes) <= memory) return;
    Fail<ResourceExhausted>("the result and its scratch need at least ", reserved_ >> 20,
                            " MiB, and this machine has ", memory >> 20,
                            " MiB; is there a stray huge id or num_groups?");
  }

 private:
  OpKernelContext* context_;
  const tensorflow::DeviceBase::CpuWorkerThreads* pool_;
  std::vector<Tensor> scratch_;
  int64_t reserved_ = 0;
  // As on the pool's threads, so that the bits do not depend on which thread took a group.
  tensorflow::port::ScopedFlushDenormal flush_;
};

using ::tensorflow::DEVICE_CPU;

REGISTER_KERNEL_BUILDER(Name("PartialSum>Pool").Device(DEVICE_CPU), PoolKernel<CpuDevice>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Spread").Device(DEVICE_CPU), SpreadKernel<CpuDevice>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>Softmax").Device(DEVICE_CPU), SoftmaxKernel<CpuDevice>);
REGISTER_KERNEL_BUILDER(Name("PartialSum>WindowRanges").Device(DEVICE_CPU),
                        WindowRangesKernel<CpuDevice>);

}  // namespace
}  // namespace tps::glue
