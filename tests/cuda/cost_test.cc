// What the common calls cost in steps, blocks and scratch. No call of any test may wait.

#include <algorithm>
#include <numeric>

#include "cc/cuda/scratch.h"
#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

using G = Grouping;
using R = Reduction;

// Groups of equal size. Ids take turns, and the whole is masked.
Example Even(Grouping grouping, int64_t rows, int64_t groups, int64_t width) {
  Example example;
  example.grouping = grouping;
  example.rows = rows;
  example.width = width;
  example.groups = grouping == G::kWhole ? 1 : groups;
  example.x.assign(rows * width, 1);
  const int64_t size = rows / groups;
  Integers& index = example.index;
  for (int64_t at = 0; at < rows; ++at) {
    if (grouping == G::kWhole && at == 0) example.mask.emplace(rows, 1);
    if (grouping == G::kIds) index.push_back(at % groups);
    if (grouping == G::kSplits && at <= groups) index.push_back(at * size);
    if (grouping == G::kLengths && at < groups) index.push_back(size);
    if (grouping == G::kRanges && at < groups)
      index.insert(index.end(), {at * size, (at + 1) * size});
  }
  return example;
}

std::vector<Seed> SeedsFor(const Example& example, Reduction reduction) {
  return {{reduction, Numbers(example.results(), 1)}};
}

#ifdef TPS_CUDA_SHIM
void ExpectSteps(const Example& example, Reduction reduction, Mode mode, int forward,
                 int backward) {
  const auto expect = [&](const char* pass, int limit) {
    Expect(0 < last_cost.steps && last_cost.steps <= limit, last_cost.steps, " steps ", pass,
           " for ", PropertiesOf(reduction).name, " (", example.Describe(), ")");
  };
  RunPool(example, {reduction}, mode);
  expect("forward", forward);
  RunSpread(example, SeedsFor(example, reduction), mode);
  expect("backward", backward);
}

// Too few rows for a long group, a usual batch, and enough for giants and several levels of a tree.
constexpr int64_t kRowCounts[] = {40, 2000, 20'000};

TPS_TEST(TakesFewSteps) {
  for (const Mode mode : {Mode::kRaises, Mode::kNeverRaises}) {
    for (const int64_t rows : kRowCounts) {
      const auto even = [&](Grouping grouping) { return Even(grouping, rows, rows / 20, 4); };
      Example masked_splits = even(G::kSplits);
      masked_splits.mask.emplace(rows, 1);
      for (const R reduction : {R::kSum, R::kMean, R::kMax}) {
        for (const Example& example : {even(G::kSplits), even(G::kWhole), masked_splits}) {
          ExpectSteps(example, reduction, mode, 4, 3);
        }
        ExpectSteps(even(G::kLengths), reduction, mode, 5, 4);
      }
      ExpectSteps(even(G::kIds), R::kSum, mode, 8, 1);
    }
  }
}

TPS_TEST(TakesFewStepsForABag) {
  for (const int64_t rows : kRowCounts) {
    for (const Grouping grouping : {G::kWhole, G::kSplits, G::kLengths, G::kIds}) {
      Example bag = Even(grouping, rows, rows / 20, 4);
      bag.table_rows = rows;
      bag.gather.emplace(rows);
      std::iota(bag.gather->begin(), bag.gather->end(), 0);
      for (const R reduction : {R::kSum, R::kMean})
        ExpectSteps(bag, reduction, Mode::kSparse, 5, 12);
      bag.weights.emplace(rows, 1);
      ExpectSteps(bag, R::kSum, Mode::kSparse, 5, 12);
      // By ids it takes both their sort and a fold of the weights.
      ExpectSteps(bag, R::kMean, Mode::kSparse, 5, grouping == G::kIds ? 14 : 12);
    }
  }
}

// With whole examples as groups the host knows their size, so no block is launched to be idle.
TPS_TEST(FillsTheCard) {
  struct Case {
    DType dtype;
    int64_t batch, rows, width;
  };
  for (const auto [dtype, batch, rows, width] :
       {Case{DType::kFloat32, 32, 128, 768}, Case{DType::kBFloat16, 32, 128, 768},
        Case{DType::kBFloat16, 16, 255, 768}, Case{DType::kFloat32, 1, 3'000'000, 1},
        Case{DType::kBFloat16, 1465, 256, 8}}) {
    Example example;
    example.dtype = dtype;
    example.batch = batch;
    example.rows = rows;
    example.width = width;
    example.x.assign(example.positions() * width, 1);
    const Numbers means = RunPool(example, {R::kMean}, Mode::kRaises)[0];
    Expect(last_cost.most_blocks >= 2 * 132, last_cost.most_blocks, " blocks for ",
           example.Describe());
    Expect(std::count(means.begin(), means.end(), 1) == example.results(),
           "a mean of ones is not 1");
  }
}
#endif

// The scratch that XLA reserves for a gradient, which cannot depend on whether the ranges overlap.
TPS_TEST(ReservesLittleForRanges) {
  constexpr int64_t kRows = 1'000'000, kGroups = kRows / 20, kWidth = 64;
  Problem problem({G::kRanges, 0, {kRows, kWidth}, {kGroups, 2}}, DType::kFloat32);
  void* const nowhere = cuda::Rehearsal::Nowhere();
  problem.x = problem.index.data = nowhere;
  cuda::Rehearsal rehearsal;
  cuda::Spread(problem, {{R::kMax, nowhere}}, {nowhere}, rehearsal);
  Expect(rehearsal.bytes() < kRows * problem.row_bytes() / 3, rehearsal.bytes(), " bytes");
}

TPS_TEST(RunsInTheScratchThatWasRehearsed) {
  TestDevice device(false);
  const Example example = Even(G::kIds, 2000, 100, 1);
  Problem problem({G::kIds, 0, {example.rows}, {example.rows}}, example.dtype);
  problem.SetGroups(example.groups);
  problem.x = device.Upload(example.dtype, example.x);
  problem.index = device.Upload(example.index, false);
  const Result sums = {R::kSum, device.NewArray(example.dtype, example.groups), 0};
  cuda::Rehearsal rehearsal;
  cuda::Pool(problem, {sums}, "", rehearsal);
  void* scratch = device.Allocate(rehearsal.bytes());
  cuda::Arena arena(device.stream(), scratch, rehearsal.bytes());
  cuda::Pool(problem, {sums}, "", arena);
  Expect(device.Download(example.dtype, sums.data, example.groups) == Numbers(example.groups, 20),
         "the sums are wrong");
  cuda::Arena too_small(device.stream(), scratch, 1000);
  try {
    cuda::Pool(problem, {sums}, "", too_small);
  } catch (const ResourceExhausted& error) {
    return ExpectToContain(error.what(), "more than its 1000 bytes");
  }
  Expect(false, "the call ran in too little scratch");
}

}  // namespace
}  // namespace tps::testing
