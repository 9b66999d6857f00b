// Loops on the host's threads. Bodies must not throw or allocate from the host.

#ifndef TPS_CPU_PARALLEL_H_
#define TPS_CPU_PARALLEL_H_

#include <cmath>
#include <cstdint>
#include <functional>

#include "cc/cpu/host.h"

namespace tps::cpu {

// How many threads pay off for work that touches so many elements.
int WorkersFor(const Host& host, double elements);

// Calls body(begin, end, worker) on parts of [0, count). No two threads share a worker number.
// Work that is known to touch few elements is cut into fewer parts.
void Share(Host& host, int workers, int64_t count,
           const std::function<void(int64_t, int64_t, int)>& body, double elements = INFINITY);

// Calls body(begin, end) on parts of [0, count).
template <class Body>
void ParallelFor(Host& host, int64_t count, int64_t elements_each, Body body) {
  const double elements = 1.0 * count * elements_each;
  const auto part = [&body](int64_t begin, int64_t end, int) { body(begin, end); };
  Share(host, WorkersFor(host, elements), count, part, elements);
}

// Calls body(shard, begin, end) on equal parts of [0, count): the same parts on every call, for
// algorithms of two passes.
template <class Body>
void ForEachShard(Host& host, int shards, int64_t count, Body body) {
  Share(host, shards, shards, [&](int64_t shard, int64_t end, int) {
    for (; shard < end; ++shard) body(shard, count * shard / shards, count * (shard + 1) / shards);
  });
}

void Zero(Host& host, void* data, int64_t bytes);

// An array of value_of(0), value_of(1), ...
template <class T, class ValueOf>
T* Tabulate(Host& host, int64_t count, ValueOf value_of, int64_t elements_each = 4) {
  T* values = host.New<T>(count);
  ParallelFor(host, count, elements_each, [=](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) values[at] = value_of(at);
  });
  return values;
}

}  // namespace tps::cpu

#endif  // TPS_CPU_PARALLEL_H_
