// The windows of rolling against a comparison of every query with every row.

#include "cc/core/rolling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

// Each array that is left empty is not given.
struct Table {
  bool IsUsed(int64_t at) const { return mask.empty() || mask[at]; }
  Number KeyOf(int64_t at) const { return keys.empty() ? 0 : keys[at]; }

  int64_t count = 0;
  Numbers times, keys, mask;
};

struct Request {
  DType dtype = DType::kFloat64;
  int64_t examples = 1;
  Table rows;
  std::optional<Table> queries;
  Number window = 1;
  bool holds_oldest = false, holds_present = true;
  int64_t max_rows = INT64_MAX;
};

struct Answer {
  Numbers order, ranges, places;
};

Answer RunRolling(const Request& request, bool can_raise) {
  TestDevice device(can_raise);
  const auto upload = [&](const Table& table) {
    return Events{device.Upload(request.dtype, table.times),
                  static_cast<int64_t*>(device.Upload(DType::kInt64, table.keys)),
                  static_cast<bool*>(device.Upload(DType::kUInt8, table.mask)), table.count};
  };
  Rolling rolling = {};
  rolling.dtype = request.dtype;
  rolling.window_dtype = std::fmod(request.window, 1) == 0 ? DType::kInt64 : DType::kFloat64;
  rolling.examples = request.examples;
  rolling.rows = upload(request.rows);
  rolling.queries = request.queries ? upload(*request.queries) : rolling.rows;
  rolling.has_times = !request.rows.times.empty() || request.queries;
  rolling.has_queries = request.queries.has_value();
  rolling.window = device.Upload(rolling.window_dtype, {request.window});
  rolling.holds_oldest = request.holds_oldest;
  rolling.holds_present = request.holds_present;
  rolling.max_rows = request.max_rows;
  const int64_t rows = request.examples * rolling.rows.count;
  const int64_t queries = request.examples * rolling.queries.count;
  const auto array = [&](int64_t count) {
    return static_cast<int64_t*>(device.NewArray(DType::kInt64, count));
  };
  const RollingOutputs outputs = {array(rows), array(2 * queries), array(queries)};
  device.Complete([&](cuda::Device& lent) {
    cuda::RollingRanges(Rolling(rolling), RollingOutputs(outputs), lent);
  });
  return {device.Download(DType::kInt64, outputs.order, rows),
          device.Download(DType::kInt64, outputs.ranges, 2 * queries),
          device.Download(DType::kInt64, outputs.places, queries)};
}

// The rows of a query's window, oldest first, counted within their example.
Numbers TrueWindow(const Request& request, int64_t query) {
  const Table &rows = request.rows, &queries = request.queries ? *request.queries : rows;
  const int64_t first = query / queries.count * rows.count;
  std::vector<std::pair<Number, int64_t>> of_key;
  Number now = queries.times.empty() ? 0 : queries.times[query];
  for (int64_t at = first; at < first + rows.count; ++at) {
    if (!queries.IsUsed(query) || !rows.IsUsed(at) || rows.KeyOf(at) != queries.KeyOf(query))
      continue;
    if (rows.times.empty() && at == query) now = of_key.size();
    of_key.emplace_back(rows.times.empty() ? of_key.size() : rows.times[at], at - first);
  }
  std::sort(of_key.begin(), of_key.end());
  Numbers window;
  for (const auto& [time, row] : of_key) {
    const Number age = now - time;
    if ((request.holds_present ? age >= 0 : age > 0) &&
        (request.holds_oldest ? age <= request.window : age < request.window)) {
      window.push_back(row);
    }
  }
  window.erase(window.begin(), window.end() - std::min<int64_t>(window.size(), request.max_rows));
  return window;
}

Table RandomTable(Random& random, const Request& request, bool has_times, bool has_keys) {
  Table table = {random.Between(0, random.Of({2, 70}))};
  // Times on both sides of a number at which the high bits change.
  const Number origin = request.dtype == DType::kUInt64 ? 0x1p63L : 0;
  const bool is_float = request.dtype == DType::kFloat64;
  const bool has_mask = random.OneIn(2) || !(has_times || has_keys);
  for (int64_t at = 0; at < request.examples * table.count; ++at) {
    if (has_mask) table.mask.push_back(!random.OneIn(4));
    if (has_keys) table.keys.push_back(random.Of<Number>({INT64_MIN, -1, 0, 1, 0x1p62L}));
    if (!has_times) continue;
    table.times.push_back(origin + random.Between(-12, 12) * (is_float ? 0.25L : 1));
    if (is_float && random.OneIn(20)) table.times.back() = -0.0L;
    if (is_float && !table.IsUsed(at)) table.times.back() = NAN;
  }
  return table;
}

TPS_TEST(RollsWindows) {
  Random random(31);
  for (int round = 0; round < 200; ++round) {
    const bool has_times = !random.OneIn(4), has_keys = !random.OneIn(3);
    Request request = {DType::kInt64, random.Of({0, 1, 1, 1, 2, 3})};
    if (has_times) request.dtype = random.Of({DType::kInt64, DType::kUInt64, DType::kFloat64});
    request.rows = RandomTable(random, request, has_times, has_keys);
    if (has_times && random.OneIn(2))
      request.queries = RandomTable(random, request, true, has_keys);
    request.window = random.Of<Number>({0, 1, 2.5, 7, INFINITY});
    request.holds_oldest = random.OneIn(2);
    request.holds_present = random.OneIn(2);
    if (random.OneIn(3)) request.max_rows = random.Between(0, 4);
    const auto [order, ranges, places] = RunRolling(request, random.OneIn(2));
    const int64_t rows = request.rows.count,
                  queries = request.queries ? request.queries->count : rows;
    Numbers every_row(rows);
    std::iota(every_row.begin(), every_row.end(), 0);
    for (int64_t example = 0; example < request.examples; ++example) {
      const auto first = order.begin() + example * rows;
      Expect(std::is_permutation(first, first + rows, every_row.begin()), "round ", round,
             ": the order lacks a row");
      for (int64_t query = example * queries; query < (example + 1) * queries; ++query) {
        const int64_t at = 2 * (example * queries + int64_t(places[query]));
        const int64_t start = ranges.at(at), end = ranges.at(at + 1);
        Expect(0 <= start && start <= end && end <= rows &&
                   Numbers(first + start, first + end) == TrueWindow(request, query),
               "round ", round, ": query ", query, " has [", start, ", ", end, ")");
        Expect(places[query] == 0 || (ranges[at - 2] <= start && ranges[at - 1] <= end), "round ",
               round, ": a bound decreases");
      }
    }
  }
}

TPS_TEST(RollsNoWindowOfABadTime) {
  const auto check = [](const Request& request, const std::string& message, const Numbers& ranges) {
    ExpectInvalid(message, [&] { RunRolling(request, true); });
    Expect(RunRolling(request, false).ranges == ranges, "the ranges do not show that ", message);
  };
  Request request = {DType::kFloat64, 2, {2, {1, 2, NAN, 4}}};
  check(request, "times[1, 0] is NaN", {0, 1, 1, 2, 1, 0, 1, 0});
  request.rows.times[2] = 3;
  request.queries = {1, {-NAN, 4}};
  check(request, "at[0, 0] is NaN", {1, 0, 1, 2});
  request.queries->times[0] = 1;
  request.window = -1;
  check(request, "window = -1", {1, 0, 1, 0});
  request.queries = Table{};
  check(request, "window = -1", {});
}

}  // namespace
}  // namespace tps::testing
