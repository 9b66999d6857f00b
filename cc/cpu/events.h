// Rows in the order of their keys and times.

#ifndef TPS_CPU_EVENTS_H_
#define TPS_CPU_EVENTS_H_

#include <cstdint>

#include "cc/core/inline.h"
#include "cc/cpu/parallel.h"

namespace tps::cpu {

// The key and the time are sort codes.
struct Event {
  uint64_t key, time;
  int64_t place;
};

// The threads of one task. With one worker it neither allocates nor throws, so it may itself run
// on a worker.
struct Crew {
  static constexpr int kMostWorkers = 64;

  // Those that pay off for so many events.
  Crew For(int64_t count) const {
    return {host, workers == 1 ? 1 : Least(workers, WorkersFor(host, 8.0 * count))};
  }

  // As ForEachShard, with a shard for each worker.
  template <class Body>
  void ForEachShard(int64_t count, Body body) const {
    if (workers == 1) return body(0, int64_t{0}, count);
    cpu::ForEachShard(host, workers, count, body);
  }

  Host& host;
  int workers;
};

// By key, then time, and stable. `spare` has room for as many.
void SortEvents(Event* events, Event* spare, int64_t count, Crew crew);

}  // namespace tps::cpu

#endif  // TPS_CPU_EVENTS_H_
