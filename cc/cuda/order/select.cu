// Order statistics. One sort puts each column of each group in order, if the groups are disjoint.
// For ranges it orders each column of each slice, and a wavelet matrix over those ranks finds any
// rank of any range.

#include <cstdint>

#include "cc/core/selection.h"
#include "cc/cuda/backend.h"
#include "cc/cuda/census.h"
#include "cc/cuda/order/sorter.h"
#include "cc/cuda/order/wavelet.h"
#include "cc/cuda/row_folds.h"
#include "cc/cuda/settle.h"

namespace tps::cuda {
namespace {

// Elements of any type, as their bits.
struct Words {
  __device__ uint64_t operator[](int64_t at) const {
    return size == 4   ? static_cast<const uint32_t*>(data)[at]
           : size == 8 ? static_cast<const uint64_t*>(data)[at]
           : size == 2 ? static_cast<const uint16_t*>(data)[at]
                       : static_cast<const uint8_t*>(data)[at];
  }

  __device__ void Set(int64_t at, uint64_t bits) const {
    if (size == 4) static_cast<uint32_t*>(data)[at] = bits;
    if (size == 8) static_cast<uint64_t*>(data)[at] = bits;
    if (size == 2) static_cast<uint16_t*>(data)[at] = bits;
    if (size == 1) static_cast<uint8_t*>(data)[at] = bits;
  }

  void* data;
  int64_t size;
};

// A cell is one column of one slot, and is numbered slot * width + column. A line is the cells of
// one column, and a cell's place counts across lines.
struct Cells {
  __device__ int64_t SlotOf(int64_t cell) const { return cell / width; }
  __device__ int64_t PlaceOf(int64_t cell) const { return cell % width * slots + SlotOf(cell); }
  __device__ int64_t CellAt(int64_t place) const { return place % slots * width + place / slots; }
  __device__ bool IsLeftOut(int64_t cell) const { return sequence.AtSlot(SlotOf(cell)).count <= 0; }

  __device__ int64_t SourceOf(int64_t cell) const {
    return sequence.AtSlot(SlotOf(cell)).row * width + cell % width;
  }

  __device__ uint64_t KeyOf(int64_t cell) const { return code(x[SourceOf(cell)]); }

  // Only for ascending keys.
  __device__ bool IsNaN(int64_t cell) const { return code.is_float() && KeyOf(cell) == code.nan(); }

  Words x;
  KeyCode<uint64_t> code;
  Sequence sequence;
  int64_t slots, width;
};

// A run is the cells that are put in order together: those of one column of a group, or for ranges
// of a slice. The cells between two groups are a run too, so every run keeps its places.
struct Runs {
  TPS_INLINE int64_t per_line() const { return 2 * bounds.count() + 1; }
  __device__ int64_t Of(int64_t column, int64_t group) const {
    return column * per_line() + 2 * group + 1;
  }

  __device__ int64_t At(int64_t column, int64_t slot) const {
    const auto [group, span] = bounds.Near(slot);
    return Of(column, group) - !(span.start <= slot && slot < span.end);
  }

  Bounds bounds;
};

// The cells by run, then those that are left out last, then by key and by slot.
struct SortedCells {
  __device__ int64_t RunAt(int64_t place) const { return items.Key(place) / 2; }
  __device__ bool IsLeftOutAt(int64_t place) const { return items.Key(place) % 2; }

  // Whether the cell at this place has the key of the one before it in its run.
  __device__ bool RepeatsAt(int64_t place) const {
    return place > 0 && items.Key(place - 1) == items.Key(place) &&
           cells.KeyOf(items.Item(place - 1)) == cells.KeyOf(items.Item(place));
  }

  Cells cells;
  Runs runs;
  KeyedItems items;
};

SortedCells SortCells(const Cells cells, const Bounds& groups, Device& device) {
  const Runs runs = {groups.are_ranges ? Bounds{{}, groups.slices, 1, groups.rows, 1} : groups};
  const int64_t greatest = CheckedProduct(2 * runs.per_line(), cells.width) - 1;
  Sorter sorter(device, CheckedProduct(cells.slots, cells.width), greatest);
  sorter.By(8 * cells.x.size, [=] __device__(int64_t cell) { return cells.KeyOf(cell); });
  sorter.By(BitWidth(greatest), [=] __device__(int64_t cell) {
    return 2 * runs.At(cell % cells.width, cells.SlotOf(cell)) + cells.IsLeftOut(cell);
  });
  return {cells, runs, sorter.items()};
}

// One column of one group.
struct Column {
  Span places;
  int64_t first;  // the first place of its slice
  int64_t count;  // of the cells that are not left out, or kBadCount
};

// All that the statistics are read from. What none of them needs is left null.
struct Ranking {
  __device__ Column ColumnOf(int64_t group, int64_t column) const {
    const Span span = bounds[group];
    const int64_t line = column * bounds.slots();
    Column found = {{line + span.start, line + span.end},
                    line + group / bounds.groups * bounds.rows,
                    counts[group]};
    // A bad bound may have put the cells of a sound group in another run.
    if (found.count > 0 && !bounds.are_ranges) {
      const int64_t run = sorted.runs.Of(column, group);
      if (sorted.RunAt(found.places.start) != run || sorted.RunAt(found.places.end - 1) != run) {
        found.count = kBadCount;
      }
    }
    return found;
  }

  __device__ int64_t CellAt(const Column& column, int64_t rank) const {
    return sorted.items.Item(bounds.are_ranges ? column.first + ranks.CodeAt(column.places, rank)
                                               : column.places.start + rank);
  }

  __device__ int64_t NaNsIn(const Column& column) const {
    return nans.words ? nans.OnesIn(column.places) : 0;
  }

  __device__ int64_t DistinctIn(const Column& column) const {
    if (!bounds.are_ranges) return firsts.OnesIn(column.places);
    return rows_since.CountBelow(column.places, column.places.start - column.first + 1);
  }

  SortedCells sorted;
  Bounds bounds;
  const int64_t* counts;
  Bits nans;      // by place, before the sort
  Bits firsts;    // for disjoint groups: by place after the sort, whether a key is new in its run
  Wavelet ranks;  // for ranges: of each cell in its run
  // For ranges: of the row after the last with the cell's key, or 0. A range's distinct keys are
  // those of its cells for which that row is no later than the range's first.
  Wavelet rows_since;
};

void RankRanges(Ranking& ranking, bool needs_ranks, bool needs_distinct, Device& device) {
  const SortedCells sorted = ranking.sorted;
  const int64_t count = sorted.items.count, rows = ranking.bounds.rows;
  Code *const codes = Allocate<Code>(device, count), *const spare = Allocate<Code>(device, count);
  if (needs_ranks) {
    ForEach(device, count, [=] __device__(int64_t place) {
      codes[sorted.cells.PlaceOf(sorted.items.Item(place))] = place % rows;
    });
    ranking.ranks = BuildWavelet(device, codes, spare, count, rows - 1);
  }
  if (needs_distinct) {
    ForEach(device, count, [=] __device__(int64_t place) {
      int64_t since = 0;
      if (sorted.IsLeftOutAt(place)) {
        since = rows;
      } else if (sorted.RepeatsAt(place)) {
        since = sorted.cells.SlotOf(sorted.items.Item(place - 1)) % rows + 1;
      }
      codes[sorted.cells.PlaceOf(sorted.items.Item(place))] = since;
    });
    ranking.rows_since = BuildWavelet(device, codes, spare, count, rows);
  }
}

Ranking Rank(const Cells cells, const Bounds& bounds, const int64_t* counts,
             const Selection& selection, Device& device) {
  const SortedCells sorted = SortCells(cells, bounds, device);
  Ranking ranking = {sorted, bounds, counts};
  bool needs_ranks = false, needs_distinct = false;
  for (const Selected& result : selection.results) {
    (result.statistic == Statistic::kDistinct ? needs_distinct : needs_ranks) = true;
  }
  if (cells.code.is_float() && !selection.is_top() && (needs_ranks || selection.skipna)) {
    ranking.nans = BitsOf(device, sorted.items.count, [=] __device__(int64_t place) {
      const int64_t cell = cells.CellAt(place);
      return !cells.IsLeftOut(cell) && cells.IsNaN(cell);
    });
  }
  if (bounds.are_ranges) {
    RankRanges(ranking, needs_ranks, needs_distinct, device);
  } else if (needs_distinct) {
    ranking.firsts = BitsOf(device, sorted.items.count, [=] __device__(int64_t place) {
      return !sorted.IsLeftOutAt(place) && !sorted.RepeatsAt(place);
    });
  }
  return ranking;
}

// One result of the op.
struct Reading {
  __device__ void Write(const Ranking& ranking, int64_t at) const {
    const Cells& cells = ranking.sorted.cells;
    const int64_t row = at / cells.width, group = row / k;
    const Column column = ranking.ColumnOf(group, at - row * cells.width);
    if (column.count < 0) return output.Set(at, kSpoiledBits);
    const int64_t nans = column.count > 0 ? ranking.NaNsIn(column) : 0;
    const int64_t count = column.count - (skipna ? nans : 0), rank = row - group * k;
    if (rank >= count) return output.Set(at, *empty);
    if (statistic == Statistic::kDistinct) {
      return output.Set(at, ranking.DistinctIn(column) - (skipna && nans > 0));
    }
    const Neighbours ranks =
        IsOfTop(statistic) ? Neighbours{rank, rank} : quantile.Among(count, column.count - nans);
    if (statistic == Statistic::kFraction) return Store(at, ranks.fraction);
    const int64_t cell =
        ranking.CellAt(column, statistic == Statistic::kUpper ? ranks.upper : ranks.lower);
    const int64_t source = cells.SourceOf(cell);
    if (statistic == Statistic::kTopPlace) {
      const int64_t position = cells.sequence.AtSlot(cells.SlotOf(cell)).position;
      return output.Set(at, position % ranking.bounds.rows);
    }
    if (statistic != Statistic::kQuantile) {
      return output.Set(at, statistic == Statistic::kTop ? cells.x[source] : source);
    }
    const int64_t other =
        ranks.upper == ranks.lower ? source : cells.SourceOf(ranking.CellAt(column, ranks.upper));
    const AnyFloats x = {cells.x.data, dtype};
    Store(at, Interpolate(x[source], x[other], ranks.fraction));
  }

  __device__ void Store(int64_t at, double value) const {
    if (output.size == 8) static_cast<double*>(output.data)[at] = value;
    if (output.size == 4) static_cast<float*>(output.data)[at] = value;
  }

  Statistic statistic;
  Quantile quantile;
  DType dtype;  // of x
  Words output;
  const int64_t* empty;
  int64_t k;
  bool skipna;
};

int64_t BytesOf(Statistic statistic, DType dtype) {
  if (statistic == Statistic::kTop) return SizeOf(dtype);
  return statistic == Statistic::kQuantile || statistic == Statistic::kFraction
             ? SizeOf(RealOf(dtype))
             : sizeof(int64_t);
}

void Read(const Ranking ranking, const Reading reading, int64_t elements, Device& device) {
  ForEach(device, elements, [=] __device__(int64_t at) { reading.Write(ranking, at); });
}

}  // namespace

void Select(const Problem& problem, const Selection& selection, Device& device) {
  const Layout layout = Lower(problem, device);
  const int64_t* counts = TakeCensus(layout, device).counts;
  const int64_t k = selection.is_top() ? selection.k : 1;
  if (const int64_t elements = problem.all_groups() * k * problem.width; elements > 0) {
    const Cells cells = {
        {const_cast<void*>(RowsOf(problem, layout, device).x), SizeOf(problem.dtype)},
        {problem.dtype, selection.is_top()},
        layout.sequence,
        problem.positions(),
        problem.width};
    const Ranking ranking = Rank(cells, layout.bounds, counts, selection, device);
    const int64_t* empty = selection.empty;
    for (const auto& [statistic, quantile, data] : selection.results) {
      const Words output = {data, BytesOf(statistic, problem.dtype)};
      Read(ranking, {statistic, quantile, problem.dtype, output, empty++, k, selection.skipna},
           elements, device);
    }
  }
  Settle(problem, layout, "", device);
}

}  // namespace tps::cuda
