// Order statistics against a sort of each column of each group.

#include <algorithm>
#include <cmath>

#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"
#include "tests/cuda/oracle.h"

namespace tps::testing {
namespace {

using G = Grouping;
using S = Statistic;

struct Cell {
  Number value;
  int64_t source, place;
};

bool IsLess(const Cell& a, const Cell& b) {
  return std::isnan(b.value) ? !std::isnan(a.value) : a.value < b.value;
}

std::vector<Cell> SortedColumn(const Example& example, const Integers& members, int64_t column,
                               const Selection& selection) {
  std::vector<Cell> cells;
  for (const int64_t position : members) {
    const int64_t row = example.gather ? (*example.gather)[position] : position;
    const int64_t source = row * example.width + column;
    if (selection.skipna && std::isnan(example.x[source])) continue;
    cells.push_back({example.x[source], source, position % example.rows});
  }
  std::stable_sort(cells.begin(), cells.end(), [&](const Cell& a, const Cell& b) {
    return selection.is_top() ? IsLess(b, a) : IsLess(a, b);
  });
  return cells;
}

// Of a column that has this rank.
Number TrueStatistic(const std::vector<Cell>& cells, const Selected& result, int64_t rank) {
  const int64_t steps = (cells.size() - 1) * result.quantile.numerator;
  const int64_t whole = result.quantile.denominator;
  Cell lower = cells[steps / whole], upper = cells[(steps + whole - 1) / whole];
  Number fraction = Number(steps % whole) / whole;
  if (std::isnan(cells.back().value)) {
    lower = upper = *std::find_if(cells.begin(), cells.end(),
                                  [](const Cell& cell) { return std::isnan(cell.value); });
    fraction = 0;
  }
  switch (result.statistic) {
    case S::kQuantile:
      if (lower.value == upper.value) return lower.value;
      return lower.value * (1 - fraction) + upper.value * fraction;
    case S::kLower:
      return lower.source;
    case S::kUpper:
      return upper.source;
    case S::kFraction:
      return fraction;
    case S::kTop:
      return cells[rank].value;
    case S::kTopPlace:
      return cells[rank].place;
    case S::kTopSource:
      return cells[rank].source;
    case S::kDistinct:
      break;
  }
  int64_t distinct = 1;
  for (size_t at = 1; at < cells.size(); ++at) distinct += IsLess(cells[at - 1], cells[at]);
  return distinct;
}

// Only what is interpolated is rounded.
Number Slack(DType dtype, Statistic statistic, Number value) {
  if (statistic != S::kQuantile && statistic != S::kFraction) return 0;
  return 1e-14 + (dtype == DType::kFloat64 ? 0 : 0x1p-23 * std::abs(value));
}

void CheckSelect(const Example& example, const Selection& selection, Mode mode) {
  const std::vector<Numbers> results = RunSelect(example, selection, mode);
  const std::vector<Integers> groups = Members(example);
  const int64_t k = selection.is_top() ? selection.k : 1, width = example.width;
  for (int64_t line = 0; line < example.results(); ++line) {
    const int64_t group = line / width, column = line % width;
    const std::vector<Cell> cells = SortedColumn(example, groups[group], column, selection);
    for (size_t at = 0; at < results.size(); ++at) {
      const Selected& result = selection.results[at];
      const bool is_value = result.statistic == S::kQuantile || result.statistic == S::kTop;
      for (int64_t rank = 0; rank < k; ++rank) {
        const bool is_empty = int64_t(cells.size()) <= rank;
        const Number truth = !is_empty  ? TrueStatistic(cells, result, rank)
                             : is_value ? example.empty
                                        : -1;
        const Number got = results[at][(group * k + rank) * width + column];
        const bool is_close =
            std::isfinite(truth) &&
            std::abs(got - truth) <= Slack(example.dtype, result.statistic, truth);
        if (is_close || got == truth || (std::isnan(got) && std::isnan(truth))) continue;
        Fail<Failure>(kStatisticNames[static_cast<int>(result.statistic)], "[", group, ", ", rank,
                      ", ", column, "] is ", got, ", not ", truth, " (", example.Describe(), ")");
      }
    }
  }
}

Grouping AnyGrouping(Random& random) {
  return random.Of({G::kRanges, G::kRanges, G::kSplits, G::kLengths, G::kIds, G::kWhole});
}

// The time of the emulation follows the elements.
Example SmallExample(Random& random, DType dtype) {
  for (;;) {
    Example example = RandomExample(random, dtype, AnyGrouping(random), {Reduction::kMax}, false);
    if (std::max(example.positions() * example.width, example.results()) > 4000) continue;
    for (Number& value : example.x) {
      if (IsFloat(dtype) && random.OneIn(40)) value = random.Of<Number>({-0.0, 0.0, INFINITY});
    }
    return example;
  }
}

DType AnyDType(Random& random) {
  return static_cast<DType>(random.Between(0, static_cast<int>(DType::kUInt64)));
}

Mode AnyMode(Random& random) { return random.Of({Mode::kRaises, Mode::kNeverRaises}); }

TPS_TEST(SelectsQuantiles) {
  Random random(21);
  for (int round = 0; round < 120; ++round) {
    const DType dtype =
        random.Of({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64});
    const Quantile quantile = random.Of<Quantile>({{0, 1}, {1, 1}, {9, 10}, {1, 3}, {999, 1000}});
    Selection selection = {{{S::kQuantile, {1, 2}}}};
    for (const S statistic : {S::kQuantile, S::kLower, S::kUpper, S::kFraction}) {
      selection.results.push_back({statistic, quantile});
    }
    if (random.OneIn(3)) selection.results.push_back({S::kDistinct});
    selection.skipna = random.OneIn(2);
    CheckSelect(SmallExample(random, dtype), selection, AnyMode(random));
  }
}

TPS_TEST(SelectsTheTop) {
  Random random(22);
  for (int round = 0; round < 120; ++round) {
    Selection selection = {{{S::kTop}, {S::kTopPlace}, {S::kTopSource}}};
    selection.k = random.Of({0, 1, 2, 5});
    CheckSelect(SmallExample(random, AnyDType(random)), selection, AnyMode(random));
  }
}

TPS_TEST(SelectsDistinctValues) {
  Random random(23);
  for (int round = 0; round < 120; ++round) {
    Selection selection = {{{S::kDistinct}}};
    selection.skipna = random.OneIn(2);
    CheckSelect(SmallExample(random, AnyDType(random)), selection, AnyMode(random));
  }
}

// A key and its item do not fit one word, and these values differ in the last bit or the first.
TPS_TEST(SelectsByEveryBit) {
  Example example;
  example.dtype = DType::kUInt64;
  example.rows = 128;
  for (int bit = 0; bit < 64; ++bit) {
    example.x.insert(example.x.end(), {Number(1ULL << bit), Number(~(1ULL << bit))});
  }
  CheckSelect(example, {{{S::kTop}, {S::kTopPlace}}, nullptr, example.rows}, Mode::kRaises);
}

// The sanitizer judges the bounds. A group's result is that of its own rows, or else NaN.
TPS_TEST(SelectsWithinBoundsAmongJunkIndices) {
  Random random(25);
  int spoiled = 0;
  for (int round = 0; round < 150; ++round) {
    Example example = SmallExample(random, DType::kFloat32);
    for (size_t at = 0; at < example.x.size(); ++at) example.x[at] = at;
    AddJunkIndices(random, example);
    const Selection selection = {{{S::kQuantile, {1, 1}}, {S::kLower, {1, 1}}, {S::kDistinct}}};
    const std::vector<Numbers> results = RunSelect(example, selection, Mode::kNeverRaises);
    const Numbers greatest = RunPool(example, {Reduction::kMax}, Mode::kNeverRaises)[0];
    RunSelect(example, {{{S::kTop}, {S::kTopPlace}}, nullptr, 3}, Mode::kNeverRaises);
    bool is_bad = false;
    for (size_t at = 0; at < greatest.size(); ++at) {
      const Number got = results[0][at];
      is_bad |= std::isnan(got);
      Expect(
          std::isnan(got) ? results[1][at] == -1 : got == greatest[at] || std::isnan(greatest[at]),
          "p100[", at, "] is ", got, ", not ", greatest[at], " (", example.Describe(), ")");
    }
    if (!is_bad) continue;
    ++spoiled;
    ExpectInvalid("] = ", [&] { RunSelect(example, selection, Mode::kRaises); });
  }
  Expect(spoiled > 50, "only ", spoiled, " examples were bad");
}

}  // namespace
}  // namespace tps::testing
