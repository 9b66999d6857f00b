// skipna, min_count, ddof, scans and log_softmax, on a sound, unweighted problem of core_test.cc.

#ifndef TPS_TESTS_CORE_MISSING_H_
#define TPS_TESTS_CORE_MISSING_H_

#include <random>
#include <stdexcept>

#include "cc/cpu/backend.h"
#include "tests/core/oracle.h"

namespace tps::test {

// The unmasked rows of each group of each slice.
using Members = std::vector<std::vector<int64_t>>;

inline void ExpectNear(Number actual, Number expected, Number scale, const char* what) {
  if (!(std::abs(actual - expected) <= 2e-5 * (1 + scale))) throw std::logic_error(what);
}

inline void CheckMissing(Problem problem, Reduction reduction, Numbers numbers,
                         const Members& members, std::mt19937_64& random, cpu::Host& host) {
  if (problem.dtype != DType::kFloat32 && problem.dtype != DType::kFloat64) return;
  const bool skipna = CanSkip(reduction) && random() % 4;
  const int64_t min_count = 1 + random() % 3, ddof = random() % 3, width = problem.width;
  for (Number& number : numbers) number = skipna && random() % 3 == 0 ? NAN : number;
  const DType dtype = IsIndexValued(reduction) ? DType::kInt64 : problem.dtype;
  Array x(problem.dtype, numbers), results(dtype, problem.all_groups() * width);
  Array empty(dtype, Numbers{-77});
  Result result = {reduction, results.data(), 0};
  std::memcpy(&result.empty, empty.data(), SizeOf(dtype));
  problem.x = x.data();
  problem.missing = {skipna, min_count, ddof};
  cpu::Pool(problem, {result}, host);

  for (int64_t at = 0; at < problem.all_groups() * width; ++at) {
    Numbers values;
    for (const int64_t row : members[at / width]) {
      const int64_t position = at / width / problem.groups * problem.rows + row;
      const int64_t own = problem.gathers() ? problem.gather[position] : position;
      if (const Number value = numbers[own * width + at % width]; value == value) {
        values.push_back(value);
      }
    }
    const Number count = values.size();
    const bool is_spread = reduction == Reduction::kVar || reduction == Reduction::kStd;
    Number expected = -77;
    if (count >= (reduction == Reduction::kCount ? 1 : min_count) &&
        !(is_spread && count <= ddof)) {
      expected = Reduce(reduction, values, Numbers(values.size(), 1), members[at / width]);
      const Number ratio = is_spread ? count / (count - ddof) : 1;
      expected *= reduction == Reduction::kStd ? std::sqrt(ratio) : ratio;
    }
    ExpectNear(results[at], expected, std::abs(expected), "a result with missing rows is wrong");
  }
}

inline void CheckScan(Problem problem, Reduction reduction, const Numbers& numbers,
                      const Members& members, std::mt19937_64& random, cpu::Host& host) {
  const DType dtype = problem.dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 && dtype != DType::kInt64) return;
  if (problem.gathers() || problem.grouping() == Grouping::kRanges) return;
  const bool is_scanned =
      reduction == Reduction::kProd || reduction == Reduction::kMin || reduction == Reduction::kMax;
  if (!is_scanned) reduction = Reduction::kSum;
  const ScanOrder order = {random() % 2 == 0, random() % 2 == 0};
  Numbers factors(numbers.size(), 1);
  const bool has_factors = !is_scanned && IsFloat(dtype) && order.exclusive && random() % 2;
  for (Number& factor : factors) factor = has_factors ? Number(random() % 4) / 4 : 1;
  Array weights(dtype, factors), results(dtype, numbers.size());
  if (has_factors) problem.signature.weights = problem.signature.x;
  if (has_factors) problem.weights = weights.data();
  std::vector<int64_t> far_apart;
  if (problem.grouping() == Grouping::kIds && random() % 2) {
    for (int64_t at = 0; at < problem.batch * problem.rows; ++at) {
      far_apart.push_back(Greatest<int64_t>(problem.index[at], -1) * 1'000'000'007);
    }
    problem.index = {far_apart.data(), true};
  }
  cpu::Scan(problem, reduction, order, results.data(), host);

  const Number empty = reduction == Reduction::kProd;
  Numbers expected(numbers.size(), empty);
  for (int64_t at = 0; at < problem.all_groups() * problem.width; ++at) {
    std::vector<int64_t> rows = members[at / problem.width];
    if (order.reverse) std::reverse(rows.begin(), rows.end());
    Numbers so_far;
    for (const int64_t row : rows) {
      const int64_t position = at / problem.width / problem.groups * problem.rows + row;
      const int64_t own = position * problem.width + at % problem.width;
      const Number before = so_far.empty() ? empty : so_far[0];
      if (!so_far.empty()) so_far[0] *= factors[own];
      so_far.push_back(numbers[own]);
      so_far = {Reduce(reduction, so_far, {1, 1}, {})};
      expected[own] = order.exclusive ? before : so_far[0];
    }
  }
  for (size_t at = 0; at < expected.size(); ++at) {
    ExpectNear(results[at], expected[at], std::abs(expected[at]), "a scan is wrong");
  }
}

inline void CheckLogSoftmax(const Problem& problem, const Numbers& numbers, const Members& members,
                            cpu::Host& host) {
  if (problem.dtype != RealOf(problem.dtype)) return;
  if (problem.gathers() || problem.grouping() == Grouping::kRanges) return;
  Array results(problem.dtype, numbers.size());
  cpu::LogSoftmax(problem, results.data(), host);

  Numbers expected(numbers.size(), -INFINITY);
  for (int64_t at = 0; at < problem.all_groups() * problem.width; ++at) {
    const int64_t first = at / problem.width / problem.groups * problem.rows;
    const auto element = [&](int64_t row) {
      return (first + row) * problem.width + at % problem.width;
    };
    const std::vector<int64_t>& rows = members[at / problem.width];
    Number top = -INFINITY, total = 0;
    for (const int64_t row : rows) top = std::max(top, numbers[element(row)]);
    for (const int64_t row : rows) total += std::exp(numbers[element(row)] - top);
    for (const int64_t row : rows) {
      expected[element(row)] = numbers[element(row)] - top - std::log(total);
    }
  }
  for (size_t at = 0; at < expected.size(); ++at) {
    if (results[at] == expected[at]) continue;
    const Number scale = std::isinf(expected[at]) ? 0 : std::abs(expected[at]);
    ExpectNear(results[at], expected[at], scale, "a log_softmax is wrong");
  }
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_MISSING_H_
