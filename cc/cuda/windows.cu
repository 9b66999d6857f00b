// window_ranges: each row searches its own series.

#include <vector>

#include "cc/core/validation.h"
#include "cc/cuda/backend.h"
#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// The rows of the series that holds `row`. Past the last series it is empty.
__device__ Span SeriesOf(const Windows& windows, const int64_t* splits, int64_t row) {
  if (!splits) return {0, windows.rows};
  const int64_t series =
      FirstToFail({0, windows.series}, [&](int64_t at) { return splits[at + 1] <= row; });
  if (series == windows.series) return {splits[series], splits[series]};
  return {splits[series], Least(splits[series + 1], windows.rows)};
}

template <class Time>
void Search(Windows windows, const Time* times, const int64_t* splits, int64_t* ranges,
            int32_t* faulty, Device& device) {
  // One more thread checks the total length, even if there are no rows.
  ForEach(device, windows.rows + 1, [=] __device__(int64_t row) {
    if (row == windows.rows) {
      if (faulty && splits && splits[windows.series] > windows.rows) *faulty = 1;
      return;
    }
    const Span series = SeriesOf(windows, splits, row);
    if (series.size() == 0) {
      ranges[2 * row] = ranges[2 * row + 1] = series.end;
      return;
    }
    const Time now = times[row];
    const int64_t end =
        windows.holds_present
            ? FirstToFail({row, series.end}, [&](int64_t at) { return times[at] <= now; })
            : FirstToFail({series.start, row}, [&](int64_t at) { return times[at] < now; });
    ranges[2 * row] = FirstToFail(
        {series.start, end}, [&](int64_t at) { return !windows.reach.Covers(now, times[at]); });
    ranges[2 * row + 1] = end;
    // The first row meets itself, which fails for a NaN.
    if (faulty && !(times[Greatest(row - 1, series.start)] <= now)) *faulty = 1;
  });
}

void ValidateOnHost(Windows windows, Device& device) {
  const int64_t bytes = windows.rows * SizeOf(windows.dtype);
  const std::vector<char> times = Download(device, static_cast<const char*>(windows.times), bytes);
  windows.times = times.data();
  std::vector<char> lengths;
  if (windows.has_lengths) {
    windows.lengths = Download(device, windows.lengths, windows.series, lengths);
  }
  ValidateWindows(windows);
}

}  // namespace

void WindowRanges(const Windows& windows, int64_t* ranges, Device& device) {
  const int64_t* splits = nullptr;
  if (windows.has_lengths) {
    splits = TotalsOfLengths(device, windows.lengths, windows.series, windows.rows);
  }
  int32_t* faulty = device.can_raise() ? device.NewFlag() : nullptr;
  int32_t* flag = faulty ? OnDevice(faulty) : nullptr;
  windows.Visit([&](const auto* times) { Search(windows, times, splits, ranges, flag, device); });
  if (!faulty) return;
  device.Then(nullptr, 0, [windows, faulty, &device](const void*) {
    if (*faulty) ValidateOnHost(windows, device);
  });
}

}  // namespace tps::cuda
