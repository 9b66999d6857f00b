#ifndef TPS_CPU_HOST_H_
#define TPS_CPU_HOST_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cc/core/shapes.h"

namespace tps::cpu {

// Asks for huge pages behind a large, fresh array. Faulting it in 4 KB at a time would take several
// times as long as the arithmetic that fills it.
void PreferHugePages(void* data, int64_t bytes);

// The memory that one op may take.
class Allowance {
 public:
  virtual ~Allowance() = default;

  // Counts a result or scratch, and throws ResourceExhausted once they exceed the machine's memory.
  // The system grants any array that alone would fit, and kills the process when it uses them all.
  void Reserve(int64_t bytes);

  // The same, and then returns allocate(). Under a cap on addresses an allocator may take all that
  // is left, and the process would end at its next mapping. So some are held back meanwhile.
  template <class Allocation>
  auto Reserve(int64_t bytes, Allocation allocate) {
    Reserve(bytes);
    const Mapping held_back = HoldBack();
    return allocate();
  }

  void Release(int64_t bytes) { reserved_ -= bytes; }

 private:
  using Mapping = std::unique_ptr<void, void (*)(void*)>;

  Mapping HoldBack() const;
  // What the allocator has taken from the system and is not using.
  virtual int64_t IdleBytes() const { return 0; }
  int64_t FindLimit() const;

  int64_t reserved_ = 0;
  std::optional<int64_t> limit_;  // finding it takes several system calls
};

// What the caller lends to one op: the core starts no threads and allocates nothing large.
class Host : public Allowance {
 public:
  virtual int threads() const = 0;

  // The task may start late, even after the op has returned; it then finds no work left.
  virtual void Schedule(std::function<void()> task) = 0;

  // It lasts until the op returns, or the innermost Scope ends. Only the op's own thread calls
  // this.
  template <class T>
  T* New(int64_t count) {
    const int64_t bytes = CheckedProduct(count + 1, sizeof(T));
    blocks_.push_back({Reserve(bytes, [&] { return Allocate(bytes); }), bytes});
    PreferHugePages(blocks_.back().data.get(), bytes);
    return static_cast<T*>(blocks_.back().data.get());
  }

  // Frees the scratch that was taken during its life.
  class Scope {
   public:
    explicit Scope(Host& host) : host_(host), earlier_(host.blocks_.size()) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      for (; host_.blocks_.size() > earlier_; host_.blocks_.pop_back()) {
        host_.Release(host_.blocks_.back().bytes);
      }
    }

   private:
    Host& host_;
    size_t earlier_;
  };

 private:
  struct Block {
    std::shared_ptr<void> data;
    int64_t bytes;
  };

  // Memory that is aligned to 64 bytes. `bytes` is positive. Throws ResourceExhausted.
  virtual std::shared_ptr<void> Allocate(int64_t bytes) = 0;

  std::vector<Block> blocks_;
};

inline char* Advance(void* data, int64_t bytes) { return static_cast<char*>(data) + bytes; }

inline const char* Advance(const void* data, int64_t bytes) {
  return static_cast<const char*>(data) + bytes;
}

}  // namespace tps::cpu

#endif  // TPS_CPU_HOST_H_
