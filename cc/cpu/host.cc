#include "cc/cpu/host.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "cc/core/error.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {

void PreferHugePages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t start = (address + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (address + bytes) & -kHugePage;
  if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
}

int64_t Allowance::FindLimit() const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  int64_t memory = sysconf(_SC_PHYS_PAGES) * page;
  for (const char* container :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit; std::ifstream(container) >> limit) memory = std::min(memory, limit);
  }
  // Most of a cap on addresses is taken already, and a process that uses up the rest cannot go on.
  if (rlimit cap; getrlimit(RLIMIT_AS, &cap) == 0 && cap.rlim_cur < rlim_t{1} << 62) {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    memory = std::min<int64_t>(
        memory, cap.rlim_cur - pages * page + IdleBytes() + reserved_ - kBytesHeldBack);
  }
  return memory;
}

Allowance::Mapping Allowance::HoldBack() const {
  void* data = limit_ ? mmap(nullptr, kBytesHeldBack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                      : MAP_FAILED;
  return {data == MAP_FAILED ? nullptr : data, [](void* held) { munmap(held, kBytesHeldBack); }};
}

void Allowance::Reserve(int64_t bytes) {
  if (!limit_ && reserved_ + bytes >= kBytesWorthAsking) limit_ = FindLimit();
  reserved_ += bytes;
  if (!limit_ || reserved_ <= *limit_) return;
  Fail<ResourceExhausted>("the result and its scratch need at least ", reserved_ >> 20,
                          " MiB, and this process has room for ", *limit_ >> 20, " MiB",
                          kHugeIdAdvice);
}

}  // namespace tps::cpu
