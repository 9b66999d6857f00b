// window_ranges against a comparison of every pair of rows.

#include <cmath>

#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

struct Series {
  DType dtype;
  Numbers times;
  std::optional<Integers> lengths;
  double window = 1;
  bool holds_start = false, holds_present = true;
};

Numbers RunWindows(const Series& series, bool can_raise) {
  TestDevice device(can_raise);
  const int64_t rows = series.times.size();
  Windows windows = {series.dtype, device.Upload(series.dtype, series.times), rows,
                     Reach::Of(series.window, series.holds_start), series.holds_present};
  if (series.lengths) {
    windows.has_lengths = true;
    windows.lengths = device.Upload(*series.lengths, false);
    windows.series = series.lengths->size();
  }
  void* ranges = device.NewArray(DType::kInt64, 2 * rows);
  device.Complete([&](cuda::Device& lent) {
    cuda::WindowRanges(Windows(windows), static_cast<int64_t*>(ranges), lent);
  });
  return device.Download(DType::kInt64, ranges, 2 * rows);
}

TPS_TEST(FindsWindows) {
  Random random(5);
  for (int round = 0; round < 60; ++round) {
    Series series = {random.Of({DType::kInt64, DType::kUInt64, DType::kFloat64})};
    series.window = random.Of({0.0, 1.0, 2.5, 40.0});
    series.holds_start = random.OneIn(2);
    series.holds_present = random.OneIn(2);
    Integers lengths(random.Between(0, 4)), owners;
    for (size_t at = 0; at < lengths.size(); ++at) {
      lengths[at] = random.Between(0, random.Of({1, 60}));
      for (int64_t row = 0, time = 0; row < lengths[at]; ++row, time += random.Between(0, 2)) {
        series.times.push_back(time);
        owners.push_back(at);
      }
    }
    if (lengths.size() != 1) {
      series.lengths = lengths;
      series.times.push_back(0);
      owners.push_back(-1);
    }
    const Numbers ranges = RunWindows(series, random.OneIn(2));
    for (size_t row = 0; row < owners.size(); ++row) {
      Expect(ranges[2 * row] <= ranges[2 * row + 1], "row ", row, " has a reversed range");
      for (size_t other = 0; other < owners.size(); ++other) {
        const Number age = series.times[row] - series.times[other];
        const bool belongs = owners[row] == owners[other] && owners[row] >= 0 &&
                             (series.holds_present ? age >= 0 : age > 0) &&
                             (series.holds_start ? age <= series.window : age < series.window);
        Expect(belongs == (ranges[2 * row] <= other && other < ranges[2 * row + 1]), "round ",
               round, ": row ", row, " and row ", other);
      }
    }
  }
}

TPS_TEST(RefusesBadWindows) {
  const auto check = [](const Series& series, const std::string& message) {
    ExpectInvalid(message, [&] { RunWindows(series, true); });
    RunWindows(series, false);
  };
  check({DType::kInt64, {1, 3, 2}}, "times[2] = 2 is less than the 3 before it");
  check({DType::kFloat64, {NAN}}, "times[0] is NaN");
  check({DType::kInt64, {1, 2, 3}, Integers{2, 2}}, "lengths[1] = 2 starts at row 2");
  check({DType::kInt64, {}, Integers{-1}}, "lengths[0] = -1 is negative");
}

}  // namespace
}  // namespace tps::testing
