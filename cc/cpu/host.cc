#include "cc/cpu/host.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "cc/core/error.h"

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

void Host::Reserve(int64_t bytes) {
  constexpr int64_t kWorthAsking = 256 << 20;
  if ((reserved_ += bytes) < kWorthAsking) return;
  int64_t memory = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const char* container :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit; std::ifstream(container) >> limit) memory = std::min(memory, limit);
  }
  if (rlimit cap; getrlimit(RLIMIT_AS, &cap) == 0) memory = std::min<rlim_t>(memory, cap.rlim_cur);
  if (reserved_ <= memory) return;
  Fail<ResourceExhausted>("the result and its scratch need at least ", reserved_ >> 20,
                          " MiB, and this process may use ", memory >> 20,
                          " MiB; is there a stray huge id or num_groups?");
}

}  // namespace tps::cpu
