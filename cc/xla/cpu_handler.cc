// The CPU backend on XLA's thread pool.

#include <cstdlib>
#include <memory>

#include "cc/cpu/backend.h"
#include "cc/cpu/rolling.h"
#include "cc/cpu/select.h"
#include "cc/xla/error.h"
#include "cc/xla/handlers.h"

namespace tps::handlers {
namespace {

// As on the pool's threads, so that the bits do not depend on which thread took a group.
class FlushDenormals {
 public:
  FlushDenormals() : before_(Mode()) { SetMode(before_ | kFlush); }
  ~FlushDenormals() { SetMode(before_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // results and inputs
  static uint64_t Mode() { return __builtin_ia32_stmxcsr(); }
  static void SetMode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t Mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else  // the pool's threads do not flush either
  static constexpr uint64_t kFlush = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t) {}
#endif

  uint64_t before_;
};

class CpuDevice : public cpu::Host {
 public:
  explicit CpuDevice(ffi::ThreadPool& pool) : pool_(pool), threads_(pool.num_threads()) {}

  int threads() const override { return std::max(threads_, 1); }

  void Schedule(std::function<void()> task) override { pool_.Schedule(std::move(task)); }

 private:
  // XLA has a scratch allocator on GPUs only.
  std::shared_ptr<void> Allocate(int64_t bytes) override {
    void* data = std::aligned_alloc(64, (bytes + 63) & -64);
    if (!data) Fail<ResourceExhausted>("no memory for ", bytes, " bytes of scratch");
    return {data, &std::free};
  }

  ffi::ThreadPool& pool_;
  int threads_;  // 0 where XLA was given no pool
  FlushDenormals flush_;
};

ffi::Error RunOnCpu(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                    ffi::Dictionary attributes) {
  return ToError([&] {
    CustomCall call(operands, results, attributes, [](const int64_t* words, int64_t count) {
      return std::vector<int64_t>(words, words + count);
    });
    CpuDevice device(pool);
    device.Reserve(call.result_bytes());
    call.RunOnCpu(device);
  });
}

}  // namespace
}  // namespace tps::handlers

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    tps_xla_cpu, tps::handlers::RunOnCpu,
    xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
