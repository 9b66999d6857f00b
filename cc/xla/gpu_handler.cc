// The CUDA backend on XLA's stream and scratch allocator. Only a CUDA build has this file.
//
// XLA makes the card's context current before it calls a handler.

#include "cc/cuda/backend.h"
#include "cc/xla/error.h"
#include "cc/xla/handlers.h"

namespace tps::handlers {
namespace {

class GpuDevice : public cuda::Device {
 public:
  GpuDevice(void* stream, ffi::ScratchAllocator& scratch) : stream_(stream), scratch_(scratch) {}

  void* stream() const override { return stream_; }

  // The scratch is released while its kernels may still be queued. That is safe: whatever gets the
  // memory next is ordered behind them.
  void* Allocate(int64_t bytes) override {
    const std::optional<void*> data = scratch_.Allocate(bytes, /*alignment=*/16);
    if (data && *data) return *data;
    Fail<ResourceExhausted>("the GPU has no room for ", bytes >> 20,
                            " MiB of scratch; is there a stray huge num_groups?");
  }

  // Waiting for a verdict would drain the stream at every op.
  bool can_raise() const override { return false; }

  int32_t* NewFlag() override { Fail<std::logic_error>("nothing is read back under XLA"); }

  void Then(const void*, int64_t, std::function<void(const void*)>) override {
    Fail<std::logic_error>("nothing is read back under XLA");
  }

 private:
  void* stream_;
  ffi::ScratchAllocator& scratch_;
};

ffi::Error RunOnGpu(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs operands,
                    ffi::RemainingRets results, ffi::Dictionary attributes) {
  return ToError([&] {
    GpuDevice device(stream, scratch);
    CustomCall call(operands, results, attributes, [&](const int64_t* words, int64_t count) {
      std::vector<int64_t> copy(count);
      cuda::CopyToHost(copy.data(), words, count * sizeof(int64_t), device);
      return copy;
    });
    call.RunOn(device);
  });
}

}  // namespace
}  // namespace tps::handlers

XLA_FFI_DEFINE_HANDLER_SYMBOL(tps_xla_gpu, tps::handlers::RunOnGpu,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<void*>>()
                                  .Ctx<xla::ffi::ScratchAllocator>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs());
