// Two emulated cards. A stream runs its work as late as it may: when the host waits for that work,
// or asks after an event behind it. Any thread may call these functions.

#ifndef TPS_TESTS_CUDA_TENSORFLOW_CARDS_H_
#define TPS_TESTS_CUDA_TENSORFLOW_CARDS_H_

#include <cstddef>
#include <cstdint>
#include <functional>

// What a cudaStream_t points to.
struct Stream;

namespace emulation {

inline constexpr int kCards = 2;

// A place in a stream, as an event records it.
struct Mark {
  Stream* stream = nullptr;
  int64_t position = 0;
};

// The card that holds this address, or -1 for the host.
int CardOf(const void* data);
int CardOf(const Stream& stream);

void* Allocate(int card, size_t bytes);
// Like TensorFlow's allocator, it leaves the block to the work that the card's first stream holds.
void Free(int card, void* block);
void* AllocatePinned(size_t bytes);

// A card's first stream is the one that TensorFlow gives to ops.
Stream* NewStream(int card);
void Launch(Stream& stream, std::function<void()> work);
// With host memory that is not pinned, it waits.
void Copy(Stream& stream, void* to, const void* from, size_t bytes);

Mark EndOf(Stream& stream);
Mark RecordEvent(Stream& stream);
void RunAfter(Stream& stream, Mark mark);
bool HasReached(Mark mark);
void WaitFor(Mark mark);
void WaitFor(int card);

}  // namespace emulation

#endif  // TPS_TESTS_CUDA_TENSORFLOW_CARDS_H_
