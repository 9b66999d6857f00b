// Every reduction, dtype and grouping against the oracle, forward and backward.

#include "tests/cuda/oracle.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

using R = Reduction;
using Reductions = std::vector<Reduction>;
using DTypes = std::vector<DType>;

const DTypes kFloats = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};
const DTypes kIntegers = {DType::kInt8,  DType::kInt16,  DType::kInt32,  DType::kInt64,
                          DType::kUInt8, DType::kUInt16, DType::kUInt32, DType::kUInt64};

template <class Test>
Reductions Those(Test test) {
  Reductions chosen;
  for (const Properties& row : kReductions) {
    if (test(row)) chosen.push_back(row.reduction);
  }
  return chosen;
}

const Reductions kDifferentiable =
    Those([](auto row) { return !row.is_index() && row.weights != Weights::kRequired; });
const Reductions kIndexValued = Those([](auto row) { return row.is_index(); });
const Reductions kWeighted = Those([](auto row) { return row.weights != Weights::kNever; });
const Reductions kOfIntegers = Those([](auto row) { return row.kinds & kInteger; });

// One rounding to the dtype, on top of the accumulator's error.
void ExpectClose(const std::string& what, DType dtype, const Numbers& got, const Truths& truths) {
  const Number accumulation = !IsFloat(dtype) ? 0 : dtype == DType::kFloat64 ? 1e-13 : 1e-5;
  const Number rounding = dtype == DType::kFloat16    ? 0x1p-11
                          : dtype == DType::kBFloat16 ? 0x1p-8
                                                      : 0;
  const Number underflow = dtype == DType::kFloat16 ? 0x1p-25 : 0;
  Expect(got.size() == truths.size(), what, " has ", got.size(), " elements");
  for (size_t at = 0; at < got.size(); ++at) {
    const auto [value, scale] = truths[at];
    const Number slack = accumulation * scale + rounding * std::abs(value) + underflow;
    const bool is_close = std::isfinite(value) && std::abs(got[at] - value) <= slack;
    Expect(is_close || got[at] == value || (std::isnan(got[at]) && std::isnan(value)), what, "[",
           at, "] is ", got[at], ", not ", value);
  }
}

void ExpectSame(const Numbers& a, const Numbers& b) {
  const auto same = [](Number m, Number n) { return m == n || (std::isnan(m) && std::isnan(n)); };
  Expect(std::equal(a.begin(), a.end(), b.begin(), b.end(), same), "two runs differ");
}

void CheckPool(const Example& example, const Reductions& reductions) {
  const auto results = RunPool(example, reductions, Mode::kRaises);
  const auto again = RunPool(example, reductions, Mode::kNeverRaises);
  for (size_t at = 0; at < reductions.size(); ++at) {
    ExpectClose(PropertiesOf(reductions[at]).name, ResultType(example, reductions[at]), results[at],
                TruePool(example, reductions[at]));
    ExpectSame(results[at], again[at]);
  }
}

void CheckSpread(const Example& example, const Reductions& reductions, Random& random) {
  std::vector<Seed> seeds;
  for (const Reduction reduction : reductions) {
    Seed& seed = seeds.emplace_back(Seed{reduction});
    if (random.OneIn(6)) continue;
    // Nothing may use the upstream of a group or a head that counts as empty.
    Example marked = example;
    marked.empty = 12345.678;
    seed.upstream.emplace();
    for (const Truth& result : TruePool(marked, reduction)) {
      const Number value = random.Float(example.dtype);
      seed.upstream->push_back(result.value == marked.empty ? NAN : value);
    }
  }
  const TrueGradients truth = TrueSpread(example, seeds);
  const std::string name = PropertiesOf(reductions[0]).name;
  // The bits of the weights' gradient do not depend on addresses.
  Example moved = example;
  moved.is_misaligned ^= example.weights.has_value();
  Spreading dense;
  for (const Mode mode : {Mode::kNeverRaises, Mode::kRaises}) {
    const Spreading before =
        std::exchange(dense, RunSpread(mode == Mode::kRaises ? example : moved, seeds, mode));
    ExpectClose(name + " gradient", example.dtype, dense.x, truth.x);
    ExpectClose(name + " weight gradient", RealOf(example.dtype), dense.weights, truth.weights);
    if (mode == Mode::kNeverRaises) continue;
    ExpectSame(before.x, dense.x);
    ExpectSame(before.weights, dense.weights);
  }
  if (!example.gather || example.wanted == Wanted::kWeights) return;
  const Spreading sparse = RunSpread(example, seeds, Mode::kSparse);
  ExpectSame(sparse.rows, Numbers(truth.held_rows.begin(), truth.held_rows.end()));
  Truths held;
  for (const int64_t row : truth.held_rows) {
    std::copy_n(truth.x.begin() + row * example.width, example.width, std::back_inserter(held));
  }
  ExpectClose(name + " sparse gradient", example.dtype, sparse.x, held);
  ExpectSame(sparse.weights, dense.weights);
}

enum Pass { kForward, kBackward };

void CheckRandomExamples(Pass pass, const DTypes& dtypes, const std::vector<Reductions>& lists,
                         bool weighted) {
  // Ranges have the most strategies.
  using G = Grouping;
  const G groupings[] = {G::kRanges, G::kRanges, G::kSplits, G::kLengths, G::kIds, G::kWhole};
  Random random(pass * 1000 + lists.size() * 10 + dtypes.size());
  for (const Reductions& reductions : lists) {
    for (const DType dtype : dtypes) {
      for (const Grouping grouping : groupings) {
        Example example = RandomExample(random, dtype, grouping, reductions, weighted);
        if (weighted && random.OneIn(2)) example.wanted = random.Of({Wanted::kX, Wanted::kWeights});
        try {
          pass == kForward ? CheckPool(example, reductions)
                           : CheckSpread(example, reductions, random);
        } catch (const std::exception& error) {
          Fail<Failure>(error.what(), " (", example.Describe(), ")");
        }
      }
    }
  }
}

std::vector<Reductions> OneByOne(const Reductions& reductions) {
  std::vector<Reductions> lists;
  for (const Reduction reduction : reductions) lists.push_back({reduction});
  return lists;
}

TPS_TEST(PoolsFloats) {
  CheckRandomExamples(kForward, kFloats, OneByOne(kDifferentiable), false);
  CheckRandomExamples(kForward, kFloats, OneByOne(kIndexValued), false);
}

TPS_TEST(PoolsIntegers) { CheckRandomExamples(kForward, kIntegers, {kOfIntegers}, false); }

TPS_TEST(PoolsWithWeights) { CheckRandomExamples(kForward, kFloats, OneByOne(kWeighted), true); }

TPS_TEST(PoolsLists) {
  const Reductions repeated = {R::kMax, R::kCount, R::kMax, R::kStd, R::kLast};
  CheckRandomExamples(kForward, kFloats, {kDifferentiable, repeated}, false);
  CheckRandomExamples(kForward, kFloats,
                      {{R::kSum, R::kCount, R::kMean, R::kVar, R::kLast, R::kStd}}, true);
}

TPS_TEST(PoolsWithMissingValues) {
  using G = Grouping;
  Random random(12);
  const Reductions skipping = {R::kCount, R::kSum, R::kMean, R::kSqrtN, R::kMin,
                               R::kMax,   R::kVar, R::kStd,  R::kSum};
  for (int round = 0; round < 100; ++round) {
    const bool skipna = random.OneIn(2), weighted = !skipna && random.OneIn(4);
    const DType dtype = skipna || weighted
                            ? random.Of({DType::kFloat32, DType::kFloat64})
                            : random.Of({DType::kFloat32, DType::kBFloat16, DType::kInt16});
    Reductions reductions = skipna           ? skipping
                            : weighted       ? kWeighted
                            : IsFloat(dtype) ? kDifferentiable
                                             : kOfIntegers;
    if (weighted || random.OneIn(2))
      reductions = {reductions[random.Between(0, reductions.size() - 1)]};
    const G grouping = random.Of({G::kRanges, G::kSplits, G::kLengths, G::kIds, G::kWhole});
    Example example = RandomExample(random, dtype, grouping, reductions, weighted);
    example.missing = {skipna, random.Of({1, 2, 5}), weighted ? 0 : random.Of({0, 1, 3})};
    for (Number& value : example.x) {
      if (skipna && random.OneIn(3)) value = NAN;
    }
    CheckPool(example, reductions);
  }
}

// A float32 could not count so many rows. The emulation takes the same path, over a few of them.
TPS_TEST(CountsManyPresentRows) {
  constexpr int64_t kRows = (1 << 24) + 1;
#ifdef TPS_CUDA_SHIM
  constexpr int64_t kHeld = 5000;
#else
  constexpr int64_t kHeld = kRows;
#endif
  TestDevice device(true);
  Problem problem({Grouping::kRanges, 0, {kRows}, {1, 2}}, DType::kFloat32);
  void* x = device.NewArray(DType::kFloat32, kRows);
  cudaMemsetAsync(x, 0x40, 4 * kRows, static_cast<cudaStream_t>(device.stream()));
  problem.x = x;
  problem.index = device.Upload({0, kHeld}, true);
  problem.missing.skipna = true;
  const Result count = {R::kCount, device.NewArray(DType::kInt64, 1), 0};
  const Result mean = {R::kMean, device.NewArray(DType::kFloat32, 1), 0};
  device.Complete([&](cuda::Device& lent) { cuda::Pool(problem, {count, mean}, "", lent); });
  Expect(device.Download(DType::kInt64, count.data, 1)[0] == kHeld, "the count is off");
  Expect(device.Download(DType::kFloat32, mean.data, 1) == device.Download(DType::kFloat32, x, 1),
         "the mean is off");
}

TPS_TEST(Spreads) { CheckRandomExamples(kBackward, kFloats, OneByOne(kDifferentiable), false); }

TPS_TEST(SpreadsWithWeights) { CheckRandomExamples(kBackward, kFloats, OneByOne(kWeighted), true); }

TPS_TEST(SpreadsLists) {
  const std::vector<Reductions> lists = {{R::kMean, R::kMin, R::kMax, R::kStd},
                                         {R::kLast, R::kProd, R::kFirst}};
  CheckRandomExamples(kBackward, kFloats, lists, false);
  CheckRandomExamples(kBackward, kFloats,
                      {{R::kFirst, R::kSum, R::kStd, R::kLast, R::kMean}, {R::kLast}}, true);
}

// One layer of graph attention, in which a few nodes have most of the edges.
TPS_TEST(PoolsAndSpreadsHeadsOverAGraph) {
  Random random(9);
  for (const auto& [dtype, heads, width] :
       {std::tuple{DType::kFloat32, 3, 24}, {DType::kBFloat16, 2, 16}, {DType::kFloat16, 2, 6}}) {
    Example example;
    example.dtype = dtype;
    example.grouping = Grouping::kIds;
    example.rows = 900;
    example.heads = heads;
    example.width = width;
    example.groups = example.table_rows = 40;
    example.gather.emplace();
    const auto node = [&] { return random.Between(0, random.Of({1, 38})); };
    for (int64_t edge = 0; edge < example.rows; ++edge) {
      example.index.push_back(node());
      example.gather->push_back(node());
    }
    example.x.resize(example.table_rows * width);
    for (Number& value : example.x) value = random.Float(dtype);
    for (Number& weight : example.weights.emplace(example.rows * heads))
      weight = random.Float(dtype);
    CheckPool(example, {R::kAttention, R::kSum});
    CheckSpread(example, {R::kAttention}, random);
    for (const Wanted wanted : {Wanted::kWeights, Wanted::kX}) {
      example.wanted = wanted;
      CheckSpread(example, {R::kSum}, random);
    }
  }
}

TPS_TEST(SpreadsNothingOfAnEmptyHeadToATable) {
  Random random(11);
  Example example;
  example.grouping = Grouping::kSplits;
  example.rows = example.width = 4;
  example.heads = example.groups = example.table_rows = 2;
  example.index = {0, 2, 4};
  example.gather = {0, 1, 0, 1};
  example.x = {1, 2, 3, 4, 5, 6, 7, 8};
  for (const R reduction : {R::kMean, R::kSqrtN, R::kAttention, R::kMean}) {
    const Number none = reduction == R::kAttention ? -INFINITY : 0;
    example.weights = {1, none, 2, none, none, 1, none, 3};
    CheckSpread(example, {reduction}, random);
  }
}

TPS_TEST(SpreadsToTheWeightsOfFewWideHeads) {
  Random random(10);
  Example example;
  example.rows = 3;
  example.heads = 2;
  example.width = 4200;
  example.x.resize(example.rows * example.width);
  for (Number& value : example.x) value = random.Float(example.dtype);
  example.weights = {1, 2, 3, 1, 2, 0.5};
  CheckSpread(example, {R::kMean, R::kSum}, random);
}

// Enough ranges share a start that the nodes of their endpoints are long spans.
TPS_TEST(SpreadsCrowdedPrefixes) {
  Random random(1);
  Example example;
  example.grouping = Grouping::kRanges;
  example.rows = 90;
  example.groups = 2500;
  for (int64_t row = 0; row < example.rows; ++row) example.x.push_back(1 + (row % 7 - 3) / 64.0);
  for (int64_t group = 0; group < example.groups; ++group) {
    example.index.insert(example.index.end(), {3, random.Between(3, example.rows)});
  }
  for (const R reduction : {R::kSum, R::kProd, R::kMax, R::kVar, R::kLogSumExp}) {
    CheckSpread(example, {reduction}, random);
  }
}

// Many short ranges keep the leaves small, so the few long ones climb several levels.
TPS_TEST(PoolsAndSpreadsLongRangesAmongShortOnes) {
  Random random(8);
  Example example;
  example.grouping = Grouping::kRanges;
  example.rows = 40'000;
  example.groups = 6000;
  for (int64_t group = 0; group < example.groups; ++group) {
    const int64_t start = random.Between(0, example.rows - 4);
    const int64_t end = random.Between(start, group % 600 == 0 ? example.rows : start + 4);
    example.index.insert(example.index.end(), {start, end});
  }
  for (int64_t row = 0; row < example.rows; ++row) example.x.push_back(random.Float(example.dtype));
  CheckPool(example, {R::kMean, R::kArgMin});
  CheckSpread(example, {R::kMax, R::kMean}, random);
}

// Two giants among tiny groups, which leave each group a single lane.
TPS_TEST(PoolsAndSpreadsGiants) {
  Random random(6);
  Example example;
  example.grouping = Grouping::kLengths;
  example.batch = 2;
  example.rows = 9000;
  example.groups = 2000;
  example.width = 2;
  for (int64_t at = 0; at < example.batch * example.groups; ++at) {
    example.index.push_back(at % 1000 == 7 ? random.Between(2048, 3000) : random.Between(0, 2));
  }
  example.x.resize(example.positions() * example.width);
  for (Number& value : example.x) value = random.Float(example.dtype);
  for (Number& keeps : example.mask.emplace(example.positions())) keeps = !random.OneIn(5);
  CheckPool(example, {R::kMean, R::kArgMax, R::kLast, R::kCount});
  CheckSpread(example, {R::kMean, R::kMax}, random);
}

// Few long groups take more lanes, and then smaller leaves. Each thread delivers several rows.
TPS_TEST(PoolsAndSpreadsFewLargeGroups) {
  Random random(7);
  Example example;
  example.grouping = Grouping::kSplits;
  example.dtype = DType::kFloat64;
  example.rows = 2100;
  example.width = 257;
  example.groups = 3;
  example.index = {1, 30, 1001, 2098};
  example.x.resize(example.positions() * example.width);
  for (Number& value : example.x) value = random.Float(example.dtype);
  CheckPool(example, {R::kMean});
  CheckSpread(example, {R::kMax}, random);
}

// A plain float32 loop is 1% off here. It is also more rows than a capped grid has threads.
TPS_TEST(SumsAMillionTenths) {
  Example example;
  example.grouping = Grouping::kIds;
  example.rows = 1'000'000;
  example.x.assign(example.rows, 0.1f);
  example.index.assign(example.rows, 0);
  example.index[example.rows - 2] = -1;
  ExpectClose("sum", example.dtype, RunPool(example, {R::kSum}, Mode::kRaises)[0],
              TruePool(example, R::kSum));
}

// Among many tiny groups, one lane takes all these rows. Added in turn, the small ones would
// vanish.
TPS_TEST(SumsManySmallRowsAfterALargeOne) {
  Example example;
  example.grouping = Grouping::kSplits;
  example.rows = 1 << 22;
  example.x.assign(example.rows, 1.47e-8f);
  example.x[0] = 1;
  example.index = {0};
  for (int64_t split = 1024; split <= example.rows; split += 6) example.index.push_back(split);
  example.groups = example.index.size() - 1;
  const double sum = RunPool(example, {R::kSum}, Mode::kRaises)[0][0];
  Expect(std::abs(sum - (1 + 1023 * example.x[1])) < 1e-5, "the sum is off by ",
         sum - (1 + 1023 * example.x[1]));
}

TPS_TEST(KeepsASmallVarianceAboutALargeMean) {
  Random random(2);
  Example example;
  example.rows = 5000;
  for (int64_t row = 0; row < example.rows; ++row) example.x.push_back(1'000'000 + row % 3);
  CheckPool(example, {R::kVar});
  CheckSpread(example, {R::kStd}, random);
}

TPS_TEST(TakesLogSumExpOfLargeRows) {
  Random random(3);
  Example example;
  example.rows = 3;
  example.x = {1000, 1000, 990};
  CheckPool(example, {R::kLogSumExp});
  CheckSpread(example, {R::kLogSumExp}, random);
}

}  // namespace
}  // namespace tps::testing
