#include "tests/cuda/tensorflow/cards.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "tensorflow/core/platform/denormal.h"
#include "tests/cuda/tensorflow/memory.h"

struct Stream {
  int card;
  std::deque<std::function<void()>> work = {};
  int64_t queued = 0, finished = 0;
};

namespace emulation {

// emulated_gpus.py describes these.
struct Counts {
  int64_t launches, waits, events, downloaded_bytes, uploaded_bytes, blocks;
};

namespace {

struct Card {
  Memory memory;
  std::vector<Stream*> streams;
  Counts counts = {};
};

// TensorFlow's threads outlive the destructors of statics.
Card* const cards = new Card[kCards];
auto& pinned = *new std::vector<std::pair<const char*, size_t>>;
auto& mutex = *new std::recursive_mutex;
bool is_held = false;
int64_t allocations_until_refusal = -1;

bool IsPinned(const void* data) {
  return std::any_of(pinned.begin(), pinned.end(), [&](const auto& region) {
    return data >= region.first && data < region.first + region.second;
  });
}

bool IsForOps(const Stream& stream) { return &stream == cards[stream.card].streams[0]; }

void Queue(Stream& stream, std::function<void()> work) {
  stream.work.push_back(std::move(work));
  ++stream.queued;
}

void RunTo(Mark mark) {
  Stream* stream = mark.stream;
  if (!stream || stream->finished >= mark.position) return;
  const Memory::Opened opened(cards[stream->card].memory);
  // TensorFlow's threads flush them, and a card does not.
  const tensorflow::port::ScopedDontFlushDenormal denormals;
  for (; stream->finished < mark.position; ++stream->finished) {
    stream->work.front()();
    stream->work.pop_front();
  }
}

}  // namespace

int CardOf(const void* data) {
  for (int card = 0; card < kCards; ++card) {
    if (cards[card].memory.Holds(data)) return card;
  }
  return -1;
}

int CardOf(const Stream& stream) { return stream.card; }

void* Allocate(int card, size_t bytes) {
  const std::lock_guard lock(mutex);
  if (allocations_until_refusal-- == 0) return nullptr;
  void* block = cards[card].memory.Allocate(bytes);
  cards[card].counts.blocks += block != nullptr;
  return block;
}

void Free(int card, void* block) {
  const std::lock_guard lock(mutex);
  --cards[card].counts.blocks;
  Queue(*cards[card].streams[0], [=] { cards[card].memory.Free(block); });
}

void* AllocatePinned(size_t bytes) {
  const std::lock_guard lock(mutex);
  void* region = nullptr;
  if (posix_memalign(&region, 4096, bytes) != 0) return nullptr;
  pinned.emplace_back(static_cast<char*>(region), bytes);
  return region;
}

Stream* NewStream(int card) {
  const std::lock_guard lock(mutex);
  return cards[card].streams.emplace_back(new Stream{card});
}

void Launch(Stream& stream, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  ++cards[stream.card].counts.launches;
  Queue(stream, std::move(work));
}

void Copy(Stream& stream, void* to, const void* from, size_t bytes) {
  const std::lock_guard lock(mutex);
  const int target = CardOf(to), source = CardOf(from);
  if (target != stream.card && source != stream.card) Abort("a copy is on another card's stream");
  const int other = target == stream.card ? source : target;
  Queue(stream, [=] {
    std::optional<Memory::Opened> opened;
    if (other >= 0) opened.emplace(cards[other].memory);
    std::memcpy(to, from, bytes);
  });
  if (other >= 0) return;
  Counts& counts = cards[stream.card].counts;
  if (target >= 0) {
    counts.uploaded_bytes += bytes;
  } else {
    // What an earlier copy left there must not pass for this one.
    std::memset(to, kJunk, bytes);
    counts.downloaded_bytes += IsForOps(stream) ? 0 : bytes;
  }
  if (IsForOps(stream) && !IsPinned(target < 0 ? to : from)) WaitFor(EndOf(stream));
}

Mark EndOf(Stream& stream) {
  const std::lock_guard lock(mutex);
  return {&stream, stream.queued};
}

Mark RecordEvent(Stream& stream) {
  const std::lock_guard lock(mutex);
  cards[stream.card].counts.events += IsForOps(stream);
  return EndOf(stream);
}

void RunAfter(Stream& stream, Mark mark) {
  const std::lock_guard lock(mutex);
  Queue(stream, [=] { RunTo(mark); });
}

bool HasReached(Mark mark) {
  const std::lock_guard lock(mutex);
  if (!is_held) RunTo(mark);
  return !mark.stream || mark.stream->finished >= mark.position;
}

void WaitFor(Mark mark) {
  const std::lock_guard lock(mutex);
  if (mark.stream) ++cards[mark.stream->card].counts.waits;
  RunTo(mark);
}

void WaitFor(int card) {
  const std::lock_guard lock(mutex);
  for (Stream* stream : cards[card].streams) WaitFor(EndOf(*stream));
}

extern "C" Counts emulated_counts(int card) {
  const std::lock_guard lock(mutex);
  return cards[card].counts;
}

extern "C" void emulated_refuse_allocation(int number) {
  const std::lock_guard lock(mutex);
  allocations_until_refusal = number;
}

extern "C" void emulated_hold(bool holds) {
  const std::lock_guard lock(mutex);
  is_held = holds;
}

}  // namespace emulation
