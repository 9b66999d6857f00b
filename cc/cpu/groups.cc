#include "cc/cpu/groups.h"

#include <utility>

namespace tps::cpu {

Bounds Groups::Slice(int64_t first, int64_t size, Room& room) const {
  if (starts || !given) return Part(first, size);
  if (checkpoints) {
    int64_t start = checkpoints[first / kCheckpoint];
    for (int64_t at = first / kCheckpoint * kCheckpoint; at < first; ++at) start += given[at];
    FindIndexKernels().accumulate(given, first, size, start, room);
  } else {
    FindIndexKernels().widen(given, first, size + 1, room);
  }
  return {room, room + 1, size};
}

Groups Groups::WrittenOut(Host& host) const {
  if (starts || !given) return *this;
  int64_t* splits = host.New<int64_t>(count + 1);
  splits[0] = Hull().start;
  const int64_t bundles = CeilDivide(count, kMostGroupsPerBundle);
  ParallelFor(host, bundles, 2 * kMostGroupsPerBundle, [&](int64_t bundle, int64_t end) {
    for (Room room; bundle < end; ++bundle) {
      const int64_t first = bundle * kMostGroupsPerBundle;
      const Bounds part = Slice(first, Least(kMostGroupsPerBundle, count - first), room);
      std::copy_n(part.ends, part.count, splits + first + 1);
    }
  });
  return FromSplits(splits, count, lengths);
}

Span Groups::Hull() const {
  if (count == 0) return {0, 0};
  if (starts) return {starts[0], ends[count - 1]};
  return checkpoints ? Span{0, static_cast<int64_t>(lengths.total)} : Span{given[0], given[count]};
}

Groups FromGivenLengths(Host& host, Indices lengths, int64_t count) {
  const int64_t blocks = CeilDivide(count, kCheckpoint);
  int64_t* checkpoints = host.New<int64_t>(blocks + 1);
  std::vector<Extremes> parts(WorkersFor(host, count / 2.0));
  ForEachShard(host, parts.size(), blocks, [&](int shard, int64_t block, int64_t end) {
    const int64_t first = block * kCheckpoint, size = Least(end * kCheckpoint, count) - first;
    parts[shard] = FindIndexKernels().survey(lengths, first, size, checkpoints + block);
  });
  Lengths all;
  for (const Extremes& part : parts) all.Add({0, part.greatest, part.least});
  // A block's total may wrap only if `longest` is already more than any number of rows.
  for (int64_t block = 0; block < blocks; ++block) {
    all.total += std::exchange(checkpoints[block], static_cast<int64_t>(all.total));
  }
  checkpoints[blocks] = static_cast<int64_t>(all.total);
  return {{nullptr, nullptr, count}, all, lengths, checkpoints};
}

Lengths ExtremesOf(Host& host, Indices numbers, int64_t count) {
  // A vector takes eight of them at once.
  return SurveyAll(host, CeilDivide<int64_t>(count, 8), [=](int64_t begin, int64_t end) {
    const int64_t size = Least(8 * end, count) - 8 * begin;
    const Extremes part = FindIndexKernels().survey(numbers, 8 * begin, size, nullptr);
    return Lengths{0, part.greatest, part.least};
  });
}

}  // namespace tps::cpu
