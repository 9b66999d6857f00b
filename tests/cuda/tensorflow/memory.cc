#include "tests/cuda/tensorflow/memory.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace emulation {
namespace {

// As TensorFlow's allocator aligns them.
constexpr size_t kSmallestBlock = 256;
constexpr size_t kRestingBlocks = 64;
// Blocks are powers of two, and are never joined.
constexpr size_t kAddresses = 4 * Memory::kBytes;

}  // namespace

void Abort(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

Memory::Memory()
    : start_(static_cast<char*>(mmap(nullptr, kAddresses, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (start_ == MAP_FAILED) Abort("found no addresses for its memory");
  // Each opening changes the protection of every page in use, so the fewer the better.
  madvise(start_, kAddresses, MADV_HUGEPAGE);
}

bool Memory::Holds(const void* data) const { return data >= start_ && data < start_ + kAddresses; }

void* Memory::Allocate(size_t bytes) {
  if (bytes > kBytes) return nullptr;
  size_t size = kSmallestBlock;
  while (size < bytes) size *= 2;
  if (std::vector<void*>& spare = spare_[size]; !spare.empty()) {
    void* block = spare.back();
    spare.pop_back();
    return block;
  }
  if (used_ + size > kAddresses) return nullptr;
  void* block = start_ + used_;
  used_ += size;
  sizes_[block] = size;
  const Opened opened(*this);
  std::memset(block, kJunk, size);
  return block;
}

void Memory::Free(void* block) {
  std::memset(block, kJunk, sizes_.at(block));
  resting_.push_back(block);
  if (resting_.size() <= kRestingBlocks) return;
  char* oldest = static_cast<char*>(resting_.front());
  resting_.pop_front();
  const size_t size = sizes_.at(oldest);
  if (*oldest != kJunk || std::memcmp(oldest, oldest + 1, size - 1) != 0) {
    Abort("memory was written after it was freed");
  }
  spare_[size].push_back(oldest);
}

void Memory::Protect(int protection) {
  if (mprotect(start_, kAddresses, protection) != 0) Abort("could not protect its memory");
}

Memory::Opened::Opened(Memory& memory) : memory_(memory) {
  if (memory_.openings_++ == 0) memory_.Protect(PROT_READ | PROT_WRITE);
}

Memory::Opened::~Opened() {
  if (--memory_.openings_ == 0) memory_.Protect(PROT_NONE);
}

}  // namespace emulation
