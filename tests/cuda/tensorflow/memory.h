// The memory of an emulated card. The host gets a SIGSEGV for touching it.

#ifndef TPS_TESTS_CUDA_TENSORFLOW_MEMORY_H_
#define TPS_TESTS_CUDA_TENSORFLOW_MEMORY_H_

#include <cstddef>
#include <deque>
#include <map>
#include <vector>

namespace emulation {

// A huge float, and an index far out of bounds.
inline constexpr char kJunk = 0x7b;

[[noreturn]] void Abort(const char* reason);

class Memory {
 public:
  static constexpr size_t kBytes = size_t{1} << 30;

  Memory();

  bool Holds(const void* data) const;

  // A block of junk, or null if there is no room.
  void* Allocate(size_t bytes);

  // It needs the memory open. The block turns to junk, and must stay so while it rests.
  void Free(void* block);

  // Opens the memory for as long as it lives.
  class Opened {
   public:
    explicit Opened(Memory& memory);
    ~Opened();

   private:
    Memory& memory_;
  };

 private:
  void Protect(int protection);

  char* const start_;
  size_t used_ = 0;
  int openings_ = 0;
  std::map<void*, size_t> sizes_;
  std::deque<void*> resting_;
  std::map<size_t, std::vector<void*>> spare_;
};

}  // namespace emulation

#endif  // TPS_TESTS_CUDA_TENSORFLOW_MEMORY_H_
