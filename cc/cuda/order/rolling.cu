// The windows of rolling: sort the rows and the queries, and then each query searches the rows.

#include <vector>

#include "cc/core/rolling.h"
#include "cc/cuda/backend.h"
#include "cc/cuda/layout.h"
#include "cc/cuda/order/sorter.h"

namespace tps::cuda {
namespace {

// The rows or the queries. Those that are masked have neither a time nor a key.
struct EventReader {
  __device__ uint64_t TimeOf(int64_t at) const {
    if (!events.IsUsed(at)) return 0;
    if (dtype == DType::kFloat64) return SortCode(static_cast<const double*>(events.times)[at]);
    const uint64_t time = static_cast<const uint64_t*>(events.times)[at];
    return dtype == DType::kInt64 ? SortCode(static_cast<int64_t>(time)) : time;
  }

  __device__ uint64_t KeyOf(int64_t at) const {
    return events.keys && events.IsUsed(at) ? SortCode(events.keys[at]) : 0;
  }

  __device__ bool HasNaN(int64_t at) const {
    if (dtype != DType::kFloat64 || !events.times || !events.IsUsed(at)) return false;
    const double time = static_cast<const double*>(events.times)[at];
    return time != time;
  }

  Events events;
  DType dtype;
};

// Events in order, numbered across examples.
struct SortedEvents {
  __device__ bool IsUsed(int64_t rank) const { return events.IsUsed(items.Item(rank)); }

  Events events;
  KeyedItems items;
  uint64_t *keys, *times;
};

// Writes each rank's event to `order`, and each event's rank to `places`, unless they are null.
SortedEvents SortEvents(const EventReader reader, int64_t examples, const Faults faults,
                        int64_t* order, int64_t* places, Device& device) {
  const Events events = reader.events;
  Sorter sorter(device, examples * events.count);
  if (events.times) sorter.By(64, [=] __device__(int64_t at) { return reader.TimeOf(at); });
  if (events.keys) sorter.By(64, [=] __device__(int64_t at) { return reader.KeyOf(at); });
  if (examples > 1 || events.mask) {
    sorter.By(BitWidth(2 * examples - 1),
              [=] __device__(int64_t at) { return at / events.count * 2 + !events.IsUsed(at); });
  }
  const KeyedItems items = sorter.items();
  const SortedEvents sorted = {events, items, Allocate<uint64_t>(device, items.count),
                               Allocate<uint64_t>(device, items.count)};
  ForEach(device, items.count, [=] __device__(int64_t rank) {
    const int64_t at = items.Item(rank), example = rank / events.count;
    if (reader.HasNaN(at)) faults.Report(example);
    sorted.keys[rank] = reader.KeyOf(at);
    sorted.times[rank] = events.times ? reader.TimeOf(at) : rank;
    if (order) order[rank] = at - example * events.count;
    if (places) places[at] = rank - example * events.count;
  });
  return sorted;
}

// Among the ranks of an example's unmasked rows.
__device__ Span WindowOf(const SortedEvents& rows, Span used, const WindowRule& rule, uint64_t key,
                         uint64_t now) {
  const int64_t end = FirstToFail(used, [&](int64_t at) {
    return rows.keys[at] == key ? rule.IsBeforeEnd(now, rows.times[at]) : rows.keys[at] < key;
  });
  const int64_t start = FirstToFail({used.start, end}, [&](int64_t at) {
    return rows.keys[at] < key || rule.IsBeforeStart(now, rows.times[at]);
  });
  return {start, end};
}

void Search(const Rolling rolling, const SortedEvents rows, const SortedEvents queries,
            const Faults faults, int64_t* ranges, Device& device) {
  // The window is checked even if there are no queries.
  ForEach(device, Greatest<int64_t>(queries.items.count, 1), [=] __device__(int64_t rank) {
    const WindowRule rule = rolling.ReadRule();
    if (rank == 0 && !rule.is_sound && faults.flag) *faults.flag = 1;
    if (rank >= queries.items.count) return;
    const int64_t example = rank / queries.events.count, first = example * rows.events.count;
    Span used = {first, first + rows.events.count};
    if (rows.events.mask) used.end = FirstToFail(used, [&](int64_t at) { return rows.IsUsed(at); });
    Span window = {used.end, used.end};
    if (queries.IsUsed(rank)) {
      window = WindowOf(rows, used, rule, queries.keys[rank], queries.times[rank]);
    }
    if (window.size() > rolling.max_rows) window.start = window.end - rolling.max_rows;
    const bool is_bad = !rule.is_sound || (faults.spoiled && faults.spoiled[example]);
    ranges[2 * rank] = is_bad ? NoSpan().start : window.start - first;
    ranges[2 * rank + 1] = is_bad ? NoSpan().end : window.end - first;
  });
}

void ValidateOnHost(Rolling rolling, Device& device) {
  std::vector<std::vector<char>> copies;
  const auto download = [&](const void* data, int64_t bytes) -> const void* {
    if (!data) return nullptr;
    return copies.emplace_back(Download(device, static_cast<const char*>(data), bytes)).data();
  };
  rolling.window = download(rolling.window, SizeOf(rolling.window_dtype));
  for (Events* events : {&rolling.rows, &rolling.queries}) {
    const int64_t count = rolling.examples * events->count;
    events->times = download(events->times, count * SizeOf(rolling.dtype));
    events->mask = static_cast<const bool*>(download(events->mask, count));
  }
  ValidateRolling(rolling);
  Fail("the times changed while they were in use");
}

}  // namespace

void RollingRanges(const Rolling& rolling, const RollingOutputs& outputs, Device& device) {
  const int64_t examples = rolling.examples;
  int32_t* faulty = device.can_raise() ? device.NewFlag() : nullptr;
  Faults faults = {faulty ? OnDevice(faulty) : nullptr, nullptr, examples};
  if (!faulty && rolling.dtype == DType::kFloat64) {
    faults.spoiled = AllocateZeros<bool>(device, examples + 1);
  }
  const SortedEvents rows =
      SortEvents({rolling.rows, rolling.dtype}, examples, faults, outputs.order,
                 rolling.has_queries ? nullptr : outputs.places, device);
  const SortedEvents queries = rolling.has_queries
                                   ? SortEvents({rolling.queries, rolling.dtype}, examples, faults,
                                                nullptr, outputs.places, device)
                                   : rows;
  Search(rolling, rows, queries, faults, outputs.ranges, device);
  if (!faulty) return;
  device.Then(nullptr, 0, [rolling, faulty, &device](const void*) {
    if (*faulty) ValidateOnHost(rolling, device);
  });
}

}  // namespace tps::cuda
