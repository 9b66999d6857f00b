// Neighbouring groups form a tile, and a thread takes one column of one tile at a time. It sorts
// each group, or else the whole tile once. Results are exact, so no choice here changes a bit.

#include "cc/cpu/select.h"

#include <functional>
#include <utility>
#include <vector>

#include "cc/core/validation.h"
#include "cc/cpu/rank_set.h"
#include "cc/cpu/select_output.h"
#include "cc/cpu/wavelet.h"

namespace tps::cpu {
namespace {

// Whether sorting each of some ranges costs less than sorting their entries once.
bool ShouldSortEach(Order order, __int128 total, int64_t groups, int64_t entries) {
  if (order == Order::kDisjoint) return true;
  if (tuning.sorted_rows_per_range < 0) return false;
  const __int128 even = kSortsOfSlide * entries + tuning.sorted_rows_per_range * groups;
  return total <= (order == Order::kSliding ? even : kSlidesOfWavelet * even);
}

// Loading so many entries costs about as much as sorting one.
constexpr int64_t kHullPerSorted = 4;

// Tile t has the groups from firsts[t] to firsts[t + 1].
struct Tiles {
  int64_t* firsts;
  int64_t count = 0;
  int64_t room = 0;      // no hull has more entries
  Indices numbers = {};  // of each group in the results, unless that is its own
};

// For long ranges in any order. It puts those that start near each other together.
Tiles SortIntoTiles(const Problem& problem, Sequence& sequence, Host& host) {
  const Groups groups = sequence.groups;
  const int64_t longest = groups.lengths.longest;
  const int64_t step =
      Least(Greatest(tuning.sorted_tile_entries, kWindowsPerSortedTile * longest), problem.rows);
  // A range that is empty may lie anywhere.
  const auto key_of = [=](int64_t at) { return groups[at].size() ? groups.starts[at] / step : 0; };
  const IndexArray numbers(host, groups.count, groups.count);
  const Groups buckets = PlaceByKey(host, groups.count, sequence.entries / step + 1, key_of,
                                    [=](int64_t at, int64_t to) { numbers.Set(to, at); });
  const Indices order = numbers;
  sequence.groups = FromSpans(host, groups.count, [=](int64_t at) { return groups[order[at]]; });

  Tiles tiles = {host.New<int64_t>(buckets.count + 1), 0, Least(step + longest, sequence.entries),
                 order};
  for (int64_t at = 0; at < buckets.count; ++at) {
    if (buckets[at].size() > 0) tiles.firsts[tiles.count++] = buckets.starts[at];
  }
  tiles.firsts[tiles.count] = groups.count;
  return tiles;
}

Tiles CutTiles(const Sequence& sequence, Host& host) {
  const Groups groups = sequence.groups;
  Tiles tiles = {host.New<int64_t>(groups.count + 1)};
  tiles.firsts[0] = 0;
  const int64_t windows = sequence.order == Order::kSliding ? kWindowsPerSortedTile : 1;
  const int64_t fewest = tuning.sorted_tile_entries / (windows > 1 ? kSmallerSlidingTile : 1);
  Span hull = {INT64_MAX, 0};
  int64_t most = fewest, room = 0, total = 0;
  for (int64_t group = 0; group < groups.count; ++group) {
    const Span own = groups[group];
    if (own.size() == 0) continue;
    const int64_t needed = Least(windows * own.size(), kMostRanks);
    most = Greatest(most, needed);
    hull = {Least(hull.start, own.start), Greatest(hull.end, own.end)};
    total = Least(total + own.size(), kMostRanks);
    // Ranges in any order could load the same gaps again and again.
    const bool is_sparse = sequence.order == Order::kAny && hull.size() > kHullPerSorted * total;
    if (hull.size() > most || is_sparse) {
      tiles.firsts[++tiles.count] = group;
      hull = own;
      total = own.size();
      most = Greatest(fewest, needed);
    }
    room = Greatest(room, hull.size());
  }
  tiles.firsts[++tiles.count] = groups.count;
  tiles.room = room;
  return tiles;
}

struct Tile {
  Tile(const Groups& all, Span own) : bounds(all), groups(own) {
    for (int64_t group = own.start; group < own.end; ++group) {
      const Span entries = all[group];
      if (entries.size() == 0) continue;
      hull =
          total ? Span{Least(hull.start, entries.start), Greatest(hull.end, entries.end)} : entries;
      total += entries.size();
    }
  }

  // Within the hull, where an empty group may not lie.
  Span EntriesOf(int64_t group) const {
    const Span own = {bounds.starts[group] - hull.start, bounds.ends[group] - hull.start};
    return own.size() > 0 ? own : Span{0, 0};
  }

  // Calls visit(so many groups) while that returns true. Returns whether it did to the end.
  template <class Visitor>
  TPS_INLINE bool ForEachPart(int64_t size, Visitor visit) const {
    for (int64_t first = groups.start; first < groups.end; first += size) {
      if (!visit(Span{first, Least(first + size, groups.end)})) return false;
    }
    return true;
  }

  Bounds bounds;
  Span groups, hull = {0, 0};
  __int128 total = 0;
};

// Calls leave(entry) and then enter(entry) for those that differ between two sliding windows.
template <class Leave, class Enter>
TPS_INLINE void Slide(Span& window, Span next, Leave leave, Enter enter) {
  for (int64_t at = window.start, end = Least(window.end, next.start); at < end; ++at) leave(at);
  for (int64_t at = Greatest(window.end, next.start); at < next.end; ++at) enter(at);
  window = next;
}

class alignas(64) Worker {
 public:
  // The set and the wavelet matrix take less than these.
  static constexpr int64_t kOverlapBytesPerEntry = 8;

  // So many `threads` share the queries of a wavelet matrix.
  Worker(const Problem& problem, const Sequence& sequence, const Selection& selection,
         const Tiles& tiles, int threads, Host& host)
      : host_(host),
        order_(sequence.order),
        result_count_(selection.results.size()),
        is_top_(selection.is_top()),
        queries_per_group_(is_top_ ? Least(selection.k, sequence.groups.lengths.longest)
                                   : 2 * result_count_),
        keys_(sequence.source, is_top_, tiles.room, host),
        output_(problem, sequence, selection, tiles.room, tiles.numbers, host),
        ranks_(host.New<Span>(result_count_)),
        left_out_(host.New<int64_t>(result_count_)) {
    for (const Selected& result : selection.results) {
      (result.statistic == Statistic::kDistinct ? counts_ : finds_) = true;
    }
    if (sequence.is_disjoint()) return;
    cursors_ = host.New<RankSet::Cursor>(result_count_);
    set_words_ = host.New<RankSet::Word>(RankSet::WordsFor(tiles.room));
    while (threads-- > 0) {
      askers_.push_back({{problem, sequence, selection, tiles.room, tiles.numbers, host},
                         host.New<Wavelet::Query>(GroupsPerDescent() * queries_per_group_)});
    }
    wavelet_words_ = host.New<Wavelet::Word>(Wavelet::WordsFor(tiles.room));
  }

  void Run(const Tile& tile, int64_t column) {
    keys_.Load(tile.hull, column);
    const int64_t size = tile.hull.size();
    if (size == 0 || ShouldSortEach(order_, tile.total, tile.groups.size(), size)) {
      return SortEach(tile);
    }
    const uint32_t* order = keys_.SortInLine({0, size});
    const bool slides = order_ == Order::kSliding;
    if (finds_) {
      uint32_t* ranks = keys_.Spare(0);
      for (int64_t rank = 0; rank < size; ++rank) ranks[order[rank]] = rank;
      if (!slides || !FindBySliding(tile, order, ranks)) FindByWavelet(tile, order, ranks);
    }
    if (counts_) {
      // A distinct value is an entry whose last equal one lies before the range.
      uint32_t* after_last = keys_.Spare(0);
      after_last[order[0]] = 0;
      for (int64_t rank = 1; rank < size; ++rank) {
        const uint32_t entry = order[rank], last = order[rank - 1];
        after_last[entry] = (last + 1) * (keys_.KeyOf(entry) == keys_.KeyOf(last));
      }
      slides ? CountBySliding(tile, after_last) : CountByWavelet(tile, after_last);
    }
  }

 private:
  struct Asker {
    SelectOutput output;
    Wavelet::Query* queries;
  };

  // Calls ask(so many groups as descend together, a thread's own).
  template <class Ask>
  void ForEachDescent(const Tile& tile, Ask ask) {
    const int64_t size = GroupsPerDescent();
    const auto ask_each = [&](int64_t part, int64_t end, int thread) {
      for (; part < end; ++part) {
        const int64_t first = tile.groups.start + part * size;
        ask(Span{first, Least(first + size, tile.groups.end)}, askers_[thread]);
      }
    };
    Share(host_, askers_.size(), CeilDivide(tile.groups.size(), size), std::ref(ask_each));
  }

  // count(group, entries) gives the distinct values of a group that has entries.
  template <class Counter>
  TPS_INLINE void Count(const Tile& tile, Span groups, Counter count) {
    for (int64_t group = groups.start; group < groups.end; ++group) {
      const Span entries = tile.EntriesOf(group);
      output_.WriteDistinct(keys_, group, entries, entries.size() > 0 ? count(group, entries) : 0);
    }
  }

  __attribute__((noinline)) void SortEach(const Tile& tile) {
    if (finds_) {
      const auto open = [&](int64_t, Span entries) __attribute__((always_inline)) {
        const int64_t* left_out = keys_.FitsNetwork(entries) ? nullptr : left_out_;
        const SortedEntries sorted =
            left_out ? SortedEntries{SortAroundRanks(entries)} : keys_.Sort(entries);
        return [=](int result, int64_t rank, int step) {
          if (left_out) rank -= left_out[result];
          return std::pair(sorted[rank], sorted[rank + step]);
        };
      };
      tile.ForEachPart(kGroupsPerPick, [&](Span groups) {
        output_.Write(keys_, tile.bounds, groups, open);
        return true;
      });
    }
    if (counts_) {
      Count(tile, tile.groups, [&](int64_t, Span entries) {
        const SortedEntries sorted = keys_.Sort(entries);
        int64_t distinct = 1;
        uint64_t last = keys_.KeyOf(sorted[0]);
        for (int64_t rank = 1; rank < entries.size(); ++rank) {
          const uint64_t key = keys_.KeyOf(sorted[rank]);
          distinct += std::exchange(last, key) != key;
        }
        return distinct;
      });
    }
  }

  const uint32_t* SortAroundRanks(Span entries) {
    for (int at = 0; at < result_count_; ++at) {
      ranks_[at] = output_.RanksOf(keys_, at, entries);
    }
    return keys_.SortAround(entries, ranks_, result_count_, left_out_);
  }

  // It gives up if the ranks keep jumping across those of entries outside the window.
  __attribute__((noinline)) bool FindBySliding(const Tile& tile, const uint32_t* order,
                                               const uint32_t* ranks) {
    const int64_t most_steps =
        tuning.steps_per_sliding_rank * result_count_ * (tile.hull.size() + tile.groups.size());
    RankSet set(tile.hull.size(), set_words_, cursors_, result_count_);
    Span window = {0, 0};
    const auto open = [&](int64_t, Span entries) __attribute__((always_inline)) {
      Slide(
          window, entries, [&](int64_t entry) { set.Change<-1>(ranks[entry]); },
          [&](int64_t entry) { set.Change<1>(ranks[entry]); });
      return [&](int result, int64_t rank, int step) __attribute__((always_inline)) {
        const uint32_t lower = set.Select(result, rank);
        return std::pair(order[lower], order[set.SelectAfter(result, rank, lower, step)]);
      };
    };
    return tile.ForEachPart(kGroupsPerPick, [&](Span groups) __attribute__((always_inline)) {
      output_.Write(keys_, tile.bounds, groups, open);
      return set.steps() <= most_steps;
    });
  }

  // Each group asks for its top ranks, or for both neighbours of each quantile.
  void FindByWavelet(const Tile& tile, const uint32_t* order, uint32_t* ranks) {
    const Wavelet wavelet(ranks, tile.hull.size(), keys_.Spare(1), wavelet_words_);
    const int64_t each = queries_per_group_, lists = is_top_ ? 1 : result_count_;
    ForEachDescent(tile, [&](Span groups, Asker& asker) {
      Wavelet::Query *const queries = asker.queries, *next = queries;
      for (int64_t group = groups.start; group < groups.end; ++group) {
        const Span entries = tile.EntriesOf(group);
        for (int result = 0; result < lists; ++result) {
          const Span own = output_.RanksOf(keys_, result, entries);
          for (int64_t at = 0; at < each / lists; ++at) {
            *next++ = QueryOf(entries, Least(own.start + at, own.end - 1));
          }
        }
      }
      wavelet.Select(queries, next - queries);
      asker.output.Write(keys_, tile.bounds, groups, [&](int64_t group, Span) {
        return
            [&, own = queries + (group - groups.start) * each](int result, int64_t rank, int step) {
              const Wavelet::Query* lower = own + (is_top_ ? rank : 2 * result);
              return std::pair(order[lower->answer], order[lower[step].answer]);
            };
      });
    });
  }

  void CountBySliding(const Tile& tile, const uint32_t* after_last) {
    uint32_t* is_last = keys_.Spare(1) + 1;  // of its value in the window
    Span window = {0, 0};
    int64_t distinct = 0;
    Count(tile, tile.groups, [&](int64_t, Span entries) {
      Slide(
          window, entries, [&](int64_t entry) { distinct -= is_last[entry]; },
          [&](int64_t entry) {
            distinct += after_last[entry] <= entries.start;
            is_last[int64_t{after_last[entry]} - 1] = 0;
            is_last[entry] = 1;
          });
      return distinct;
    });
  }

  void CountByWavelet(const Tile& tile, uint32_t* after_last) {
    const Wavelet wavelet(after_last, tile.hull.size(), keys_.Spare(1), wavelet_words_);
    ForEachDescent(tile, [&](Span groups, Asker& asker) {
      Wavelet::Query* const queries = asker.queries;
      for (int64_t at = 0; at < groups.size(); ++at) {
        const Span entries = tile.EntriesOf(groups.start + at);
        queries[at] = QueryOf(entries, entries.start);
      }
      wavelet.CountUpTo(queries, groups.size());
      Count(tile, groups,
            [&](int64_t group, Span) { return queries[group - groups.start].answer; });
    });
  }

  static Wavelet::Query QueryOf(Span entries, int64_t asked) {
    return {static_cast<uint32_t>(entries.start), static_cast<uint32_t>(entries.end),
            static_cast<uint32_t>(asked)};
  }

  int64_t GroupsPerDescent() const {
    return CeilDivide(2 * kGroupsPerPick, Greatest<int64_t>(queries_per_group_, 2));
  }

  Host& host_;
  Order order_;
  int result_count_;
  bool is_top_;
  int64_t queries_per_group_;
  bool finds_ = false, counts_ = false;  // entries at ranks, and distinct values
  Column keys_;
  SelectOutput output_;
  Span* ranks_;  // of each result in a long group
  int64_t* left_out_;
  RankSet::Cursor* cursors_ = nullptr;
  RankSet::Word* set_words_ = nullptr;
  Wavelet::Word* wavelet_words_ = nullptr;
  std::vector<Asker> askers_;
};

// Each has its own scratch, so there are only as many as the job's size warrants.
int CountWorkers(const Problem& problem, const Sequence& sequence, const Tiles& tiles, Host& host) {
  const double rows = sequence.entries + sequence.groups.count;
  const double each = Column::BytesPerEntry(problem.dtype) + Worker::kOverlapBytesPerEntry;
  const double data = rows * problem.row_bytes() * (sequence.is_disjoint() ? 0.1 : kScratchPerData);
  const double allowed = kFreeScratchTiles * tuning.tile_bytes + 2 * kIndexBytes * rows + data;
  const double most = Least(allowed / (each * (tiles.room + 1)), 1.0 * tiles.count * problem.width);
  return std::clamp<double>(most, 1, WorkersFor(host, kElementsPerSorted * rows * problem.width));
}

}  // namespace

void Select(const Problem& problem, const Selection& selection, Host& host) {
  const int64_t width = problem.width, rows_each = selection.is_top() ? selection.k : 1;
  if (problem.all_groups() * width == 0 || rows_each == 0) return ValidateGrouping(problem);
  for (const Selected& result : selection.results) {
    PreferHugePages(result.data, problem.all_groups() * rows_each * problem.row_bytes());
  }
  // As for argmax, the entries keep their positions.
  Sequence sequence = Lower({problem, {Reduction::kArgMax}, /*backward=*/false}, host);
  sequence.groups = sequence.groups.WrittenOut(host);
  const Census census = sequence.census();
  const bool are_scattered =
      census.order == Order::kAny &&
      !ShouldSortEach(census.order, census.total, census.groups, census.entries);
  const Tiles tiles =
      are_scattered ? SortIntoTiles(problem, sequence, host) : CutTiles(sequence, host);
  // Where tiles are too few for the threads, one at a time is sorted and all share its ranges.
  const int count = CountWorkers(problem, sequence, tiles, host);
  const int askers = WorkersFor(host, kElementsPerSorted * census.groups / tiles.count);
  const bool shares_ranges = are_scattered && askers >= 2 * count;
  std::vector<Worker> workers;
  for (int at = 0; at < (shares_ranges ? 1 : count); ++at) {
    workers.emplace_back(problem, sequence, selection, tiles, shares_ranges ? askers : 1, host);
  }
  Share(host, workers.size(), tiles.count * width, [&](int64_t task, int64_t end, int worker) {
    for (int64_t at = task / width; task < end; ++at) {
      const Tile tile(sequence.groups, {tiles.firsts[at], tiles.firsts[at + 1]});
      for (; task < Least(end, (at + 1) * width); ++task) workers[worker].Run(tile, task % width);
    }
  });
}

}  // namespace tps::cpu
