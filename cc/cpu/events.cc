// A radix sort from the top. Each step cuts the span of the keys that it has, or else of the times,
// into equal buckets. So it spends nothing on the bits that all share, as epoch times have many.

#include "cc/cpu/events.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cc/cpu/bits.h"
#include "cc/cpu/lists.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

bool Precedes(const Event& a, const Event& b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.time < b.time));
}

// The two arrays may be the same.
void InsertEach(const Event* from, int64_t count, Event* to) {
  for (int64_t at = 0; at < count; ++at) {
    const Event event = from[at];
    int64_t place = at;
    for (; place > 0 && Precedes(event, to[place - 1]); --place) to[place] = to[place - 1];
    to[place] = event;
  }
}

struct Extent {
  void Add(const Extent& other) {
    least = Least(least, other.least);
    greatest = Greatest(greatest, other.greatest);
  }

  uint64_t least, greatest;
};

struct Survey {
  Extent keys, times;
  bool is_sorted;
};

Survey SurveyOf(const Event* events, int64_t count, Crew crew) {
  Survey shards[Crew::kMostWorkers];
  crew.ForEachShard(count, [&](int shard, int64_t at, int64_t end) {
    Event before = events[Greatest<int64_t>(at - 1, 0)];
    Survey own = {{before.key, before.key}, {before.time, before.time}, true};
    for (; at < end; before = events[at++]) {
      own.keys.Add({events[at].key, events[at].key});
      own.times.Add({events[at].time, events[at].time});
      own.is_sorted &= !Precedes(events[at], before);
    }
    shards[shard] = own;
  });
  for (int shard = 1; shard < crew.workers; ++shard) {
    shards[0].keys.Add(shards[shard].keys);
    shards[0].times.Add(shards[shard].times);
    shards[0].is_sorted &= shards[shard].is_sorted;
  }
  return shards[0];
}

using Cursors = std::array<int64_t, 1 << kMostDigitBits>;

// Moves events that are out of order to buckets. Returns their number, and writes their ends.
int Distribute(const Event* from, int64_t count, const Survey& survey, Event* to, Cursors& ends,
               Crew crew) {
  const bool by_key = survey.keys.least < survey.keys.greatest;
  const Extent extent = by_key ? survey.keys : survey.times;
  const auto field = by_key ? &Event::key : &Event::time;
  const int bits = std::clamp(BitWidth(count), kFewestDigitBits, kMostDigitBits);
  const int shift = Greatest(BitWidth(extent.greatest - extent.least) - bits, 0);
  const int buckets = ((extent.greatest - extent.least) >> shift) + 1;
  const auto bucket_of = [=](int64_t at) { return (from[at].*field - extent.least) >> shift; };

  // The cursors of the last shard stop at the ends of the buckets.
  std::vector<Cursors> earlier(crew.workers - 1);
  const auto cursors_of = [&](int shard) {
    return (shard + 1 < crew.workers ? earlier[shard] : ends).data();
  };
  crew.ForEachShard(count, [&, bucket_of](int shard, int64_t at, int64_t end) {
    int64_t* counts = cursors_of(shard);
    std::fill_n(counts, buckets, 0);
    CountKeys(at, end, bucket_of, counts);
  });
  int64_t total = 0;
  for (int bucket = 0; bucket < buckets; ++bucket) {
    for (Cursors& cursors : earlier) total += std::exchange(cursors[bucket], total);
    total += std::exchange(ends[bucket], total);
  }
  crew.ForEachShard(count, [&, bucket_of](int shard, int64_t at, int64_t end) {
    const auto place = [=](int64_t event, int64_t own) { to[own] = from[event]; };
    PlaceKeys(at, end, bucket_of, cursors_of(shard), place);
  });
  return buckets;
}

// Leaves the events in `other` if it `moves` them, and else where they are.
void Sort(Event* events, Event* other, int64_t count, bool moves, Crew crew) {
  if (count <= kMostInsertedEvents) return InsertEach(events, count, moves ? other : events);
  const Survey survey = SurveyOf(events, count, crew);
  if (survey.is_sorted) {
    if (!moves) return;
    return crew.ForEachShard(count, [&](int, int64_t at, int64_t end) {
      std::copy(events + at, events + end, other + at);
    });
  }
  Cursors ends;
  const int buckets = Distribute(events, count, survey, other, ends, crew);
  // A bucket that would keep one worker busy while the others wait takes them all.
  const auto sort_buckets = [&](int64_t bucket, int64_t last, bool large) {
    for (; bucket < last; ++bucket) {
      const int64_t start = bucket ? ends[bucket - 1] : 0, size = ends[bucket] - start;
      if (size == 0 || large != (crew.workers > 1 && size * 4 * crew.workers > count)) continue;
      Sort(other + start, events + start, size, !moves,
           large ? crew.For(size) : Crew{crew.host, 1});
    }
  };
  if (crew.workers == 1) return sort_buckets(0, buckets, false);
  sort_buckets(0, buckets, true);
  Share(crew.host, crew.workers, buckets,
        [&](int64_t bucket, int64_t last, int) { sort_buckets(bucket, last, false); });
}

}  // namespace

void SortEvents(Event* events, Event* spare, int64_t count, Crew crew) {
  Sort(events, spare, count, false, crew.For(count));
}

}  // namespace tps::cpu
