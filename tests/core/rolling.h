// The ops behind rolling, each on one random problem, against their definitions.

#ifndef TPS_TESTS_CORE_ROLLING_H_
#define TPS_TESTS_CORE_ROLLING_H_

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "cc/core/error.h"
#include "cc/cpu/rolling.h"

namespace tps::test {

// Its times and keys are small whole numbers, times a step.
struct DrawnEvents {
  DrawnEvents(std::mt19937_64& random, int64_t count, int64_t key_count, int64_t span) {
    for (int64_t at = 0; at < count; ++at) {
      times.push_back(static_cast<int64_t>(random() % span) - span / 2);
      keys.push_back((static_cast<int64_t>(random() % key_count) - 1) *
                     (key_count % 2 ? 1 : 1LL << 55));
      mask.push_back(random() % 5 > 0);
    }
    if (random() % 4 == 0) std::sort(times.begin(), times.end());
    floats.assign(times.begin(), times.end());
  }

  std::vector<int64_t> times, keys;
  std::vector<double> floats;
  std::vector<char> mask;
};

template <class Host>
void CheckRollingRanges(std::mt19937_64& random) {
  const int64_t examples = 1 + random() % 3 * 3, rows = random() % (examples > 1 ? 40 : 300);
  const bool has_times = random() % 4, has_keys = !has_times || random() % 2;
  const bool has_mask = random() % 2, has_at = has_times && random() % 2, are_floats = random() % 2;
  const int64_t queries = has_at ? random() % 60 : rows, key_count = 1 + random() % 4;
  const int64_t span = int64_t{2} << random() % 30;
  int64_t window = random() % (has_times ? span : 9);
  DrawnEvents given(random, examples * rows, key_count, span);
  DrawnEvents other(random, examples * queries, key_count + 2, span);
  DrawnEvents& asked = has_at ? other : given;

  const Element int64 = Element::Of(DType::kInt64);
  RollingCall call = {{}, {int64, {}, &window}, "right", static_cast<int64_t>(random() % 8) - 4};
  call.closed = std::vector{"right", "left", "both", "neither"}[random() % 4];
  const auto add = [&](int first, DrawnEvents& events, const Shape& shape) {
    if (has_times) call.operands[first] = {int64, shape, events.times.data()};
    if (has_times && are_floats) {
      call.operands[first] = {Element::Of(DType::kFloat64), shape, events.floats.data()};
    }
    if (has_keys) call.operands[first + 1] = {int64, shape, events.keys.data()};
    if (has_mask) call.operands[first + 2] = {{DType::kUInt8, kBool}, shape, events.mask.data()};
  };
  add(RollingCall::kTimes, given, {examples, rows});
  if (has_at) add(RollingCall::kAt, asked, {examples, queries});
  std::vector<int64_t> outputs[3];
  Host host;
  Run(
      call,
      [&](int at, const tps::Array& form) {
        outputs[at].assign(form.bytes() / 8, -1);
        return outputs[at].data();
      },
      host);

  const auto& [order, ranges, places] = outputs;
  const bool holds_oldest = call.closed == "left" || call.closed == "both";
  const bool holds_present = call.closed == "right" || call.closed == "both";
  for (int64_t example = 0; example < examples; ++example) {
    const int64_t origin = example * rows;
    const auto rank_of = [&](int64_t row) {
      const bool is_used = !has_mask || given.mask[origin + row];
      return std::tuple(!is_used, is_used && has_keys ? given.keys[origin + row] : 0,
                        is_used && has_times ? given.times[origin + row] : 0, row);
    };
    std::vector<int64_t> sorted(rows);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::sort(sorted.begin(), sorted.end(),
              [&](auto a, auto b) { return rank_of(a) < rank_of(b); });
    if (!std::equal(sorted.begin(), sorted.end(), order.begin() + origin)) {
      Fail<std::logic_error>("rolling: a wrong order");
    }
    for (int64_t query = example * queries; query < (example + 1) * queries; ++query) {
      const int64_t own = std::find(sorted.begin(), sorted.end(), query - origin) - sorted.begin();
      std::vector<int64_t> held;
      for (int64_t place = 0; place < rows; ++place) {
        const int64_t row = origin + sorted[place];
        const int64_t age = has_times ? asked.times[query] - given.times[row] : own - place;
        if (has_mask && !(given.mask[row] && asked.mask[query])) continue;
        if (has_keys && given.keys[row] != asked.keys[query]) continue;
        if (age >= !holds_present && age < window + holds_oldest) held.push_back(place);
      }
      const int64_t all = held.size(), kept = call.max_rows < 0 ? all : Least(all, call.max_rows);
      const int64_t* range = &ranges.at(2 * (example * queries + places[query]));
      if (range[1] - range[0] != kept || (kept > 0 && range[1] != held.back() + 1)) {
        Fail<std::logic_error>("rolling: a wrong window");
      }
      if (places[query] > 0 && (range[0] < range[-2] || range[1] < range[-1])) {
        Fail<std::logic_error>("rolling: a range goes back");
      }
    }
  }
}

template <class Host, class T>
void CheckLastRows(std::mt19937_64& random, DType dtype) {
  const bool is_long = random() % 4 == 0;  // enough for windows that have a middle
  const int64_t series = 1 + random() % 2, width = random() % 4 ? 1 : 3;
  const int64_t rows = random() % (is_long ? 7000 : 700);
  std::vector<T> x(series * rows * width), result(x.size(), -1);
  for (T& value : x) value = static_cast<T>(random() % 2001) / 8 - 100;
  if (!x.empty() && random() % 2) x[random() % x.size()] = NAN;
  const Reduction choices[] = {Reduction::kSum, Reduction::kMean, Reduction::kMin,
                               Reduction::kMax, Reduction::kVar,  Reduction::kStd};
  const int choice = random() % 6;
  const int64_t size = 1 + random() % (is_long ? 4000 : random() % 2 ? 9 : 800), lag = random() % 2;
  const int64_t ddof = choice >= 4 ? random() % 2 : 0, min_count = 1 + ddof + random() % 3;
  const LastRows problem = {{Element::Of(dtype), {series, rows, width}, x.data()},
                            choices[choice],
                            size,
                            lag,
                            min_count,
                            ddof,
                            0};
  Host host;
  Run(problem, [&](int, const tps::Array&) { return result.data(); }, host);

  for (size_t turn = 0; turn < Least<size_t>(x.size(), 30); ++turn) {
    const int64_t at =
        turn < 4 ? (turn % 2 ? turn / 2 : x.size() - 1 - turn / 2) : random() % x.size();
    const int64_t count = Least(at / width % rows + 1 - lag, size);
    const auto row = [&](int64_t age) { return double{x[at - (lag + age) * width]}; };
    double sum = 0, squares = 0, least = INFINITY, greatest = -INFINITY;
    for (int64_t age = 0; age < count; ++age) {
      sum += row(age), least = Least(least, row(age)), greatest = Greatest(greatest, row(age));
    }
    for (int64_t age = 0; age < count; ++age) squares += std::pow(row(age) - sum / count, 2);
    const double variance = count < min_count ? 0 : squares / (count - ddof);
    const double results[] = {
        sum, sum / Greatest<int64_t>(count, 1), least, greatest, variance, std::sqrt(variance)};
    const double expected = count < min_count ? 0 : sum != sum ? NAN : results[choice];
    if (expected != expected
            ? result[at] == result[at]
            : !(std::abs(result[at] - expected) <= 1e-5 * (1 + std::abs(expected)))) {
      Fail<std::logic_error>("the last rows give ", result[at], ", not ", expected);
    }
  }
}

template <class Host>
void CheckRolling(std::mt19937_64& random) {
  CheckRollingRanges<Host>(random);
  random() % 2 ? CheckLastRows<Host, float>(random, DType::kFloat32)
               : CheckLastRows<Host, double>(random, DType::kFloat64);
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_ROLLING_H_
