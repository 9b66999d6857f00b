#include "cc/cpu/sequence.h"

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/bits.h"
#include "cc/cpu/groupings.h"

namespace tps::cpu {
namespace {

uint64_t* Unmasked(const bool* mask, int64_t positions, Host& host) {
  uint64_t* bits = host.New<uint64_t>(WordsFor(positions));
  ParallelFor(host, WordsFor(positions), kWordBits / 4, [=](int64_t word, int64_t end) {
    const int64_t first = word * kWordBits;
    bits[end - 1] = 0;
    FindIndexKernels().to_bits(mask + first, Least(end * kWordBits, positions) - first,
                               bits + word);
  });
  return bits;
}

uint64_t* Covered(const Groups& groups, int64_t positions, Host& host) {
  const int64_t words = WordsFor(positions);
  uint64_t* bits = host.New<uint64_t>(words);
  int64_t* full_until = host.New<int64_t>(words);  // from the word after this one
  std::fill_n(bits, words, 0);
  std::fill_n(full_until, words, 0);
  for (int64_t group = 0; group < groups.count; ++group) {
    const auto [start, end] = groups[group];
    const int64_t first = start / kWordBits, last = end / kWordBits;
    bits[first] |= ~BitsBelow(start) & (first == last ? BitsBelow(end) : ~uint64_t{0});
    bits[last] |= first == last ? 0 : BitsBelow(end);
    full_until[first] = Greatest(full_until[first], last);
  }
  for (int64_t word = 0, until = 0; word < words; ++word) {
    if (word < until) bits[word] = ~uint64_t{0};
    until = Greatest(until, full_until[word]);
  }
  return bits;
}

// Leaves only the positions in `kept` as entries.
void Compact(const Job& job, const uint64_t* kept, Sequence& sequence, Host& host) {
  const Ranks ranks(host, kept, sequence.entries);
  if (ranks.size() == sequence.entries) return;
  sequence.kept = kept;
  sequence.in_positions = sequence.groups.WrittenOut(host);
  sequence.all_rows = sequence.source;
  sequence.groups = ranks.Renumbered(host, sequence.in_positions);
  sequence.entries = ranks.size();
  switch (ChooseCompaction(job, sequence.census())) {
    case Compaction::kPositions:
      sequence.positions = ranks.Members(host);
      break;
    case Compaction::kRows:
      sequence.source.data = ranks.RowsOfMembers(host, job.problem.x, job.problem.row_bytes());
      sequence.source.size = ranks.size() * job.problem.width;
      break;
    case Compaction::kBounds:
      break;
  }
}

void DropUnused(const Job& job, Sequence& sequence, Host& host) {
  const Problem& problem = job.problem;
  const int64_t positions = sequence.entries;
  uint64_t* kept = problem.masked() ? Unmasked(problem.mask, positions, host) : nullptr;
  if (sequence.is_disjoint() ? problem.gathers() && sequence.groups.lengths.total < positions
                             : (problem.gathers() || job.backward) && !sequence.covers_all) {
    uint64_t* covered =
        Covered(sequence.groups = sequence.groups.WrittenOut(host), positions, host);
    for (int64_t word = 0; kept && word < WordsFor(positions); ++word) covered[word] &= kept[word];
    kept = covered;
  }
  if (kept) Compact(job, kept, sequence, host);
}

Indices GatheredRows(const Problem& problem, const Sequence& sequence, Host& host) {
  Indices rows = problem.gather;
  if (const Indices positions = sequence.positions) {
    rows.data = problem.gather.Visit([&](const auto* gather) -> const void* {
      return Tabulate<std::decay_t<decltype(*gather)>>(
          host, sequence.entries, [=](int64_t entry) { return gather[positions[entry]]; });
    });
  }
  const Lengths extremes = ExtremesOf(host, rows, sequence.entries);
  const int64_t table = problem.rows_of_x();
  const bool sound = extremes.shortest >= 0 && extremes.longest < table;
  for (int64_t entry = 0; !sound && entry < sequence.entries; ++entry) {
    if (rows[entry] < 0 || rows[entry] >= table) {
      FailOnGatherIndex(problem, sequence.PositionOf(entry));
    }
  }
  return rows;
}

}  // namespace

const void* PickWeights(const void* weights, DType dtype, Indices picks, int64_t count,
                        Host& host) {
  if (!picks) return weights;
  const auto pick = [&](const auto* all) -> const void* {
    return Tabulate<std::decay_t<decltype(*all)>>(host, count,
                                                  [=](int64_t at) { return all[picks[at]]; });
  };
  return dtype == DType::kFloat64 ? pick(static_cast<const double*>(weights))
                                  : pick(static_cast<const float*>(weights));
}

Sequence Lower(const Job& job, Host& host) {
  const Problem& problem = job.problem;
  Sequence sequence = ReadGrouping(problem, host);
  Source& source = sequence.source;
  source.data = problem.x;
  source.size = problem.rows_of_x() * problem.width;
  source.streams = StreamsRows(job);
  source.width = problem.width;
  source.dtype = problem.dtype;
  source.entries = sequence.entries;  // for `all_rows`, which keeps the source as it is now
  if (!sequence.positions) DropUnused(job, sequence, host);
  source.lookup = problem.gathers() ? GatheredRows(problem, sequence, host) : sequence.positions;
  source.entries = sequence.entries;
  if (problem.weighted()) {
    source.weights =
        PickWeights(problem.weights, problem.dtype, sequence.positions, sequence.entries, host);
  }
  return sequence;
}

}  // namespace tps::cpu
