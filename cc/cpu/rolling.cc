// The order of the rows, and their windows as ranges over it.

#include "cc/cpu/rolling.h"

#include <algorithm>
#include <atomic>

#include "cc/cpu/events.h"

namespace tps::cpu {
namespace {

// The events of one example. Those that are not masked come first, and are sorted.
struct Sorted {
  const Event* events;
  int64_t used;
  bool is_sound;
};

Sorted Arrange(const Rolling& rolling, const Events& given, int64_t example, Event* events,
               Event* spare, Crew crew) {
  const int64_t origin = example * given.count;
  // As bytes, since NumPy lets a true bool be any of them, and the two passes must agree.
  const auto* mask = given.mask ? reinterpret_cast<const uint8_t*>(given.mask) + origin : nullptr;
  int64_t used_before[Crew::kMostWorkers + 1] = {};
  crew.ForEachShard(given.count, [&](int shard, int64_t at, int64_t end) {
    used_before[shard + 1] = end - at - (mask ? std::count(mask + at, mask + end, 0) : 0);
  });
  for (int shard = 0; shard < crew.workers; ++shard) used_before[shard + 1] += used_before[shard];
  const int64_t used = used_before[crew.workers];
  std::atomic<bool> is_sound = true;
  crew.ForEachShard(given.count, [&](int shard, int64_t at, int64_t end) {
    rolling.VisitTimes(given, [&, own = given](const auto* times) {
      int64_t next = used_before[shard], next_masked = used + at - next;
      bool has_nan = false;
      for (; at < end; ++at) {
        const bool is_used = !mask || mask[at] != 0;
        const auto time = times ? times[origin + at] : 0;
        has_nan |= is_used & (time != time);
        events[is_used ? next++ : next_masked++] = {own.keys ? SortCode(own.keys[origin + at]) : 0,
                                                    SortCode(time), at};
      }
      if (has_nan) is_sound = false;
    });
  });
  SortEvents(events, spare, used, crew);
  if (!rolling.has_times) {
    crew.ForEachShard(used, [&](int, int64_t at, int64_t end) {
      for (; at < end; ++at) events[at].time = at;
    });
  }
  return {events, used, is_sound};
}

// Writes the ranges of some queries that are not masked. Neither bound ever goes back.
void Sweep(const WindowRule rule, int64_t max_rows, Sorted rows, const Event* query,
           const Event* last, int64_t* ranges) {
  const auto is_before_end = [&](const Event& row) {
    return row.key == query->key ? rule.IsBeforeEnd(query->time, row.time) : row.key < query->key;
  };
  const auto is_before_start = [&](const Event& row) {
    return row.key < query->key || rule.IsBeforeStart(query->time, row.time);
  };
  const Event *const first = rows.events, *const stop = first + rows.used;
  const Event* end = std::partition_point(first, stop, is_before_end);
  const Event* start = std::partition_point(first, end, is_before_start);
  for (; query < last; ++query) {
    while (end < stop && is_before_end(*end)) ++end;
    while (start < end && is_before_start(*start)) ++start;
    *ranges++ = Greatest<int64_t>(start - first, end - first - max_rows);
    *ranges++ = end - first;
  }
}

int64_t ScratchOf(const Rolling& rolling) {
  const int64_t queries = rolling.has_queries ? rolling.queries.count : 0;
  return rolling.rows.count + queries + Greatest(rolling.rows.count, queries);
}

// Returns whether no time was NaN.
bool Solve(const Rolling& rolling, int64_t example, const RollingOutputs& outputs, Event* scratch,
           Crew crew) {
  const int64_t row_count = rolling.rows.count, query_count = rolling.queries.count;
  Event* spare = scratch + row_count + (rolling.has_queries ? query_count : 0);
  const Sorted rows = Arrange(rolling, rolling.rows, example, scratch, spare, crew);
  const Sorted queries = rolling.has_queries ? Arrange(rolling, rolling.queries, example,
                                                       scratch + row_count, spare, crew)
                                             : rows;
  if (!rows.is_sound || !queries.is_sound) return false;

  int64_t* order = outputs.order + example * row_count;
  int64_t* ranges = outputs.ranges + 2 * example * query_count;
  int64_t* places = outputs.places + example * query_count;
  crew.ForEachShard(row_count, [&](int, int64_t at, int64_t end) {
    for (; at < end; ++at) order[at] = rows.events[at].place;
  });
  crew.ForEachShard(query_count, [&](int, int64_t at, int64_t end) {
    for (; at < end; ++at) places[queries.events[at].place] = at;
  });
  crew.ForEachShard(queries.used, [&](int, int64_t at, int64_t end) {
    if (at == end) return;
    Sweep(rolling.ReadRule(), rolling.max_rows, rows, queries.events + at, queries.events + end,
          ranges + 2 * at);
  });
  std::fill(ranges + 2 * queries.used, ranges + 2 * query_count, rows.used);
  return true;
}

}  // namespace

void RollingRanges(const Rolling& rolling, const RollingOutputs& outputs, Host& host) {
  if (!rolling.ReadRule().is_sound) ValidateRolling(rolling);
  const int64_t each = ScratchOf(rolling), examples = rolling.examples;
  if (each == 0 || examples == 0) return;
  PreferHugePages(outputs.order, examples * rolling.rows.count * sizeof(int64_t));
  PreferHugePages(outputs.ranges, 2 * examples * rolling.queries.count * sizeof(int64_t));
  PreferHugePages(outputs.places, examples * rolling.queries.count * sizeof(int64_t));
  const int workers = Least(WorkersFor(host, 8.0 * examples * each), Crew::kMostWorkers);
  const int crews = examples >= 2 * workers ? workers : 1;
  Event* scratch = host.New<Event>(crews * each);
  std::atomic<bool> is_sound = true;
  Share(host, crews, examples, [&](int64_t example, int64_t last, int worker) {
    const Crew crew = Crew{host, workers / crews}.For(each);
    for (; example < last; ++example) {
      if (!Solve(rolling, example, outputs, scratch + worker * each, crew)) is_sound = false;
    }
  });
  if (!is_sound) ValidateRolling(rolling);
}

}  // namespace tps::cpu
