// window_ranges.

#include <atomic>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/groups.h"

namespace tps::cpu {
namespace {

// Writes the ranges of some rows of one series. Returns whether their times are in order.
template <class Time>
bool Sweep(const Windows& windows, const Time* times, Span series, Span rows, int64_t* ranges) {
  bool sound = true;
  for (int64_t row = rows.start; row < rows.end; ++row) {
    sound &= times[Greatest(row - 1, series.start)] <= times[row];
  }
  if (!sound) return false;
  const Reach reach = windows.reach;
  const bool holds_present = windows.holds_present;
  const Time first = times[rows.start];
  int64_t ties = std::lower_bound(times + series.start, times + rows.start, first) - times;
  int64_t start = std::partition_point(times + series.start, times + ties,
                                       [&](Time then) { return !reach.Covers(first, then); }) -
                  times;
  for (int64_t row = rows.start; row < rows.end; ties = row) {
    const Time now = times[row];
    int64_t later = row + 1;
    while (later < series.end && times[later] == now) ++later;
    const int64_t end = holds_present ? later : ties;
    while (start < end && !reach.Covers(now, times[start])) ++start;
    for (; row < Least(later, rows.end); ++row) {
      ranges[2 * row] = start;
      ranges[2 * row + 1] = end;
    }
  }
  return true;
}

}  // namespace

void WindowRanges(const Windows& windows, int64_t* ranges, Host& host) {
  const Groups series =
      FromLengths(host, windows.series, [&](int64_t at) { return windows.LengthOf(at); });
  if (series.lengths.shortest < 0 || series.lengths.total > windows.rows) ValidateWindows(windows);
  const int64_t total = series.starts[series.count];
  PreferHugePages(ranges, 2 * windows.rows * sizeof(int64_t));
  std::fill(ranges + 2 * total, ranges + 2 * windows.rows, total);
  std::atomic<bool> sound = true;
  ForEachShard(host, WorkersFor(host, 16.0 * total), total, [&](int, int64_t row, int64_t end) {
    int64_t at = std::upper_bound(series.ends, series.ends + series.count, row) - series.ends;
    for (; row < end; ++at) {
      const Span rows = {row, Least(end, series.ends[at])};
      if (rows.size() == 0) continue;
      const auto sweep = [&](auto* times) {
        return Sweep(windows, times, series[at], rows, ranges);
      };
      if (!windows.Visit(sweep)) sound = false;
      row = rows.end;
    }
  });
  if (!sound) ValidateWindows(windows);
}

}  // namespace tps::cpu
