#include "cc/cpu/sequence.h"

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/bits.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/rows.h"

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
  if (problem.gathers() && !problem.masked() && sequence.is_disjoint() &&
      sequence.groups.are_consecutive() && sequence.groups.Hull().start == 0) {
    sequence.entries = sequence.groups.Hull().end;  // padding at the end needs no renumbering
    return;
  }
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

// Between rows in the order of the entries and rows at their positions, in either direction.
template <bool kToEntries>
void MoveRows(const void* from, Indices positions, int64_t count, int64_t bytes, void* to,
              Host& host) {
  constexpr int64_t kAhead = 64;
  ParallelFor(host, count, 4 + bytes / 4, [=](int64_t begin, int64_t end) {
    WithRowCopy(bytes, [=](auto copy) {
      positions.Visit([=](const auto* places) {
        const bool may_straddle = 64 % bytes != 0;
        for (int64_t at = begin; at < end; ++at) {
          const int64_t later = places[Least(at + kAhead, end - 1)] * bytes;
          Prefetch(kToEntries ? from : to, later);
          if (may_straddle) Prefetch(kToEntries ? from : to, later + bytes - 1);
          copy(Advance(from, (kToEntries ? places[at] : at) * bytes),
               Advance(to, (kToEntries ? at : places[at]) * bytes));
        }
      });
    });
  });
}

void PickRows(const Problem& problem, Source& source, Host& host) {
  void* picked = host.New<char>(source.entries * problem.row_bytes());
  MoveRows<true>(source.data, source.lookup, source.entries, problem.row_bytes(), picked, host);
  source.data = picked;
  source.size = source.entries * source.width;
  source.lookup = {};
}

// The kernels for heads find the gradient of a sum's weights without them.
bool ReadsWeights(const Job& job) {
  return !job.backward || job.reductions[0] != Reduction::kSum || !ShouldUseHeads(job) ||
         (job.wants_x && !job.problem.gathers());
}

}  // namespace

Indices PickIndices(Indices all, Indices picks, int64_t count, Host& host) {
  if (!all || !picks) return picks ? picks : all;
  const auto pick = [&](const auto* data) {
    return picks.Visit([&](const auto* numbers) -> const void* {
      return Tabulate<std::decay_t<decltype(*data)>>(host, count,
                                                     [=](int64_t at) { return data[numbers[at]]; });
    });
  };
  return {all.Visit(pick), all.is_64_bit};
}

Indices GatheredRows(const Problem& problem, const Sequence& sequence, Host& host) {
  if (sequence.gathered) return sequence.gathered;
  const Indices rows = PickIndices(problem.gather, sequence.positions, sequence.entries, host);
  const int64_t table = problem.rows_of_x();
  const bool sound = AreBelow(host, rows, sequence.entries, table);
  for (int64_t entry = 0; !sound && entry < sequence.entries; ++entry) {
    if (rows[entry] < 0 || rows[entry] >= table) {
      FailOnGatherIndex(problem, sequence.PositionOf(entry));
    }
  }
  return rows;
}

void SetWeights(const Job& job, Indices positions, Source& source, Host& host) {
  const Problem& problem = job.problem;
  source.weights = problem.weights;
  source.heads = problem.heads;
  source.weight_rows = problem.positions();
  if (!positions || !ShouldPickWeights(job)) {
    source.weight_lookup = positions;
    return;
  }
  void* picked = host.New<char>(source.entries * WeightBytes(problem));
  MoveRows<true>(problem.weights, positions, source.entries, WeightBytes(problem), picked, host);
  source.weights = picked;
  source.weight_rows = source.entries;
}

void PlaceWeights(const Problem& problem, const Sequence& sequence, const void* by_entry, void* out,
                  Host& host) {
  MoveRows<false>(by_entry, sequence.positions, sequence.entries, WeightBytes(problem), out, host);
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
  if (source.lookup && ShouldPickRows(job) && LookUnsorted(problem))
    PickRows(problem, source, host);
  if (problem.weighted()) {
    const bool skips = !ReadsWeights(job) && ShouldPickWeights(job);
    SetWeights(job, skips ? Indices{} : sequence.positions, source, host);
  }
  return sequence;
}

}  // namespace tps::cpu
