// Devices for a call that is captured in a CUDA graph, where it may neither wait nor allocate. This
// header needs neither CUDA nor TensorFlow.

#ifndef TPS_CUDA_SCRATCH_H_
#define TPS_CUDA_SCRATCH_H_

#include <cstdint>
#include <stdexcept>

#include "cc/core/error.h"
#include "cc/cuda/backend.h"

namespace tps::cuda {

// A device that cannot raise.
class SilentDevice : public Device {
 public:
  explicit SilentDevice(void* stream) : stream_(stream) {}

  void* stream() const final { return stream_; }
  bool can_raise() const final { return false; }
  int32_t* NewFlag() final { Refuse(); }
  void Then(const void*, int64_t, std::function<void(const void*)>) final { Refuse(); }

 private:
  [[noreturn]] static void Refuse() { Fail<std::logic_error>("this device reads nothing back"); }

  void* stream_;
};

// Each allocation starts on a cache line of its own.
inline int64_t PaddedScratch(int64_t bytes) { return CeilDivide<int64_t>(bytes, 256) * 256; }

// Cuts all scratch from one buffer, whose size a Rehearsal has found.
class Arena : public SilentDevice {
 public:
  Arena(void* stream, void* data, int64_t bytes)
      : SilentDevice(stream), data_(static_cast<char*>(data)), bytes_(bytes) {}

  void* Allocate(int64_t bytes) override {
    if (bytes > bytes_ - used_) {
      Fail<ResourceExhausted>("the call needs more than its ", bytes_, " bytes of scratch");
    }
    void* const start = data_ + used_;
    used_ += PaddedScratch(bytes);
    return start;
  }

 private:
  char* data_;
  int64_t bytes_, used_ = 0;
};

// Adds up the scratch of a call, with no card. No operand is read, but each that is there must have
// an address.
class Rehearsal : public SilentDevice {
 public:
  Rehearsal() : SilentDevice(nullptr) {}

  static void* Nowhere() { return reinterpret_cast<void*>(uintptr_t{256}); }

  bool rehearses() const override { return true; }

  void* Allocate(int64_t bytes) override {
    if (__builtin_add_overflow(bytes_, PaddedScratch(bytes), &bytes_)) {
      Fail<ResourceExhausted>("the scratch is more than any memory holds", kHugeIdAdvice);
    }
    return Nowhere();
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_SCRATCH_H_
