#include "cc/cpu/host.h"

#include <sys/mman.h>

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

}  // namespace tps::cpu
