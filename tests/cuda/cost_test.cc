// What the common calls cost in steps, blocks and scratch. No call of any test may wait.

#include <algorithm>
#include <numeric>

#include "cc/cuda/primitives.h"
#include "cc/cuda/scratch.h"
#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

using G = Grouping;
using R = Reduction;

// It has no data.
Example Shaped(Grouping grouping, int64_t batch, int64_t rows, int64_t groups, int64_t width) {
  Example example;
  example.grouping = grouping;
  example.batch = batch;
  example.rows = rows;
  example.width = width;
  example.groups = grouping == G::kWhole ? 1 : groups;
  return example;
}

// Makes the call on a device that reads no operand.
void Rehearse(const Example& example, const std::vector<Reduction>& reductions, bool is_backward,
              cuda::Device& device) {
  void* const nowhere = cuda::Rehearsal::Nowhere();
  Problem problem = ProblemOf(example);
  problem.x = nowhere;
  if (example.grouping != G::kWhole) problem.index.data = nowhere;
  if (example.mask) problem.mask = static_cast<bool*>(nowhere);
  if (example.weights) problem.weights = nowhere;
  if (example.gather) problem.gather.data = nowhere;
  std::vector<Result> results;
  std::vector<Upstream> upstreams;
  for (const Reduction reduction : reductions) {
    results.push_back({reduction, nowhere, 0});
    upstreams.push_back({reduction, nowhere});
  }
  if (!is_backward) return cuda::Pool(problem, results, "", device);
  Gradients gradients;
  gradients.wanted = example.wanted;
  if (gradients.wants_x()) gradients.x = nowhere;
  if (example.weights && gradients.wants_weights()) gradients.weights = nowhere;
  cuda::Spread(problem, upstreams, gradients, device);
}

// Groups of equal size. Ids take turns, and the whole is masked.
Example Even(Grouping grouping, int64_t rows, int64_t groups, int64_t width) {
  Example example = Shaped(grouping, 1, rows, groups, width);
  example.x.assign(rows * width, 1);
  const int64_t size = rows / groups;
  Integers& index = example.index;
  for (int64_t at = 0; at < rows; ++at) {
    if (grouping == G::kWhole && at == 0) example.mask.emplace(rows, 1);
    if (grouping == G::kIds) index.push_back(at % groups);
    if (grouping == G::kSplits && at <= groups) index.push_back(at * size);
    if (grouping == G::kLengths && at < groups) index.push_back(size);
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
      for (const auto& [masked, weighted] : {std::pair{0, 0}, {0, 1}, {1, 0}, {1, 1}}) {
        Example bag = Even(grouping, rows, rows / 20, 1);
        bag.table_rows = rows;
        bag.gather.emplace(rows);
        std::iota(bag.gather->begin(), bag.gather->end(), 0);
        if (masked) bag.mask.emplace(rows, 1);
        if (weighted) bag.weights.emplace(rows, 1);
        for (const R reduction : {R::kSum, R::kMean, R::kSqrtN}) {
          ExpectSteps(bag, reduction, Mode::kSparse, 5, 12);
        }
      }
    }
  }
}

// Counts what a call would start, which depends on the shapes alone.
class Counter : public cuda::Device {
 public:
  explicit Counter(Mode mode) : mode_(mode) { shim::only_counts = true; }
  ~Counter() override { shim::only_counts = false; }

  void* stream() const override { return nullptr; }
  void* Allocate(int64_t) override { return cuda::Rehearsal::Nowhere(); }
  bool can_raise() const override { return mode_ != Mode::kNeverRaises; }
  int32_t* NewFlag() override { return &flag_; }
  void Then(const void*, int64_t, std::function<void(const void*)>) override {}

 private:
  Mode mode_;
  int32_t flag_ = 0;
};

Cost CostOf(const Example& example, Reduction reduction, bool is_backward, Mode mode) {
  Counter counter(mode);
  shim::steps = shim::most_blocks = 0;
  Rehearse(example, {reduction}, is_backward, counter);
  return {shim::steps, shim::most_blocks};
}

void ExpectStepsForRanges(int64_t rows, int64_t size, int forward, std::vector<int> backward) {
  const Example example = Shaped(G::kRanges, 1, rows, rows / size, 64);
  auto limit = backward.begin();
  for (const R reduction : {R::kSum, R::kMean, R::kMax}) {
    const int there = CostOf(example, reduction, false, Mode::kNeverRaises).steps;
    const int back = CostOf(example, reduction, true, Mode::kNeverRaises).steps;
    Expect(0 < there && there <= forward && back <= *limit++, there, " and ", back, " steps for ",
           PropertiesOf(reduction).name, " (", example.Describe(), ")");
  }
}

// Whatever the size, the tree is two steps forward: the stamps and the branches. Backward it is the
// two of one fold, beside the four that find each row's range. A usual batch, whose time is that of
// its launches, has none of the first and one of the second.
TPS_TEST(TakesFewStepsForRanges) {
  for (const int64_t rows : {2000, 100'000, 16'000'000, 250'000'000}) {
    for (const int64_t size : {1, 20, 1000}) ExpectStepsForRanges(rows, size, 4, {7, 9, 12});
  }
  ExpectStepsForRanges(2000, 20, 2, {6, 8, 9});
}

Cost CostOfMedian(const Example& example, int64_t& bytes) {
  void* const nowhere = cuda::Rehearsal::Nowhere();
  Problem problem = ProblemOf(example);
  problem.x = problem.index.data = nowhere;
  const Selection selection = {{{Statistic::kQuantile, {1, 2}, nowhere}}};
  cuda::Rehearsal rehearsal;
  cuda::Select(problem, selection, rehearsal);
  bytes = rehearsal.bytes();
  Counter counter(Mode::kRaises);
  shim::steps = shim::most_blocks = 0;
  cuda::Select(problem, selection, counter);
  return {shim::steps, shim::most_blocks};
}

// These follow the shapes, and no loop of a kernel follows a range's length.
TPS_TEST(SelectsInFewStepsAndLittleScratch) {
  for (const int64_t rows : {100'000, 16'000'000}) {
    for (const G grouping : {G::kSplits, G::kRanges}) {
      const bool overlaps = grouping == G::kRanges;
      const Example example = Shaped(grouping, 1, rows, overlaps ? rows : rows / 20, 4);
      int64_t bytes;
      const Cost cost = CostOfMedian(example, bytes);
      Expect(cost.steps <= 8 + (overlaps ? 3 * cuda::BitWidth(rows) : 0) && cost.most_blocks >= 264,
             cost.steps, " steps of up to ", cost.most_blocks, " blocks for ", example.Describe());
      Expect(bytes <= (overlaps ? 42 : 19) * rows * example.width, bytes, " bytes for ",
             example.Describe());
    }
  }
}

// Counts and picks are left out forward: they read no more of x than they write.
TPS_TEST(FillsTheCard) {
  Random random(5);
  for (int round = 0; round < 20'000; ++round) {
    const auto up_to = [&](int64_t most) {
      return random.Between(1, std::min(most, int64_t{1} << random.Between(0, 22)));
    };
    const Grouping grouping = random.Of({G::kWhole, G::kSplits, G::kLengths, G::kIds, G::kRanges});
    const int64_t width = random.OneIn(2) ? up_to(4096) : 8 * up_to(4096);
    const int64_t batch = random.OneIn(2) ? 1 : up_to(3'000'000 / width);
    const int64_t rows = CeilDivide<int64_t>(random.Of({3, 3, 4, 10}) * 1'000'000, batch * width);
    Example example = Shaped(grouping, batch, rows, up_to(rows), width);
    const Properties& properties = kReductions[random.Between(0, std::size(kReductions) - 1)];
    const bool is_backward = !properties.is_index() && random.OneIn(2);
    if (!is_backward && properties.ignores_weights()) continue;
    example.dtype = random.Of({DType::kFloat32, DType::kBFloat16, DType::kFloat64});
    if (random.OneIn(4)) example.mask.emplace();
    if (random.OneIn(3)) {
      example.gather.emplace();
      example.table_rows = up_to(1'000'000);
    }
    if (properties.weights == Weights::kRequired ||
        (properties.weights == Weights::kOptional && random.OneIn(2))) {
      example.weights.emplace();
      example.heads = std::gcd(width, random.Of<int64_t>({1, 4, width}));
      example.wanted = random.Of({Wanted::kBoth, Wanted::kX, Wanted::kWeights});
    } else if (!is_backward && properties.kinds & kInteger && random.OneIn(4)) {
      example.dtype = DType::kInt32;
    }
    // Where nothing raises, the idle launches that would spoil a table might pass for work.
    const int64_t blocks =
        CostOf(example, properties.reduction, is_backward, Mode::kRaises).most_blocks;
    Expect(blocks >= 2 * 132, blocks, " blocks ", is_backward ? "backward" : "forward", " for ",
           properties.name, " (", example.Describe(), ", table ", example.table_rows, ")");
  }
}

// With whole examples as groups the host knows their size, so no block is launched to be idle.
TPS_TEST(FillsTheCardWithWholeExamples) {
  struct Case {
    DType dtype;
    int64_t batch, rows, width;
  };
  for (const auto [dtype, batch, rows, width] :
       {Case{DType::kFloat32, 32, 128, 768}, Case{DType::kBFloat16, 32, 128, 768},
        Case{DType::kBFloat16, 16, 255, 768}, Case{DType::kFloat32, 1, 3'000'000, 1},
        Case{DType::kBFloat16, 1465, 256, 8}}) {
    Example example = Shaped(G::kWhole, batch, rows, 1, width);
    example.dtype = dtype;
    example.x.assign(example.positions() * width, 1);
    const Numbers means = RunPool(example, {R::kMean}, Mode::kRaises)[0];
    Expect(last_cost.most_blocks >= 2 * 132, last_cost.most_blocks, " blocks for ",
           example.Describe());
    Expect(std::count(means.begin(), means.end(), 1) == example.results(),
           "a mean of ones is not 1");
  }
}
#endif

// A product is left out: its gradient stands on a tree of all the gathered rows.
TPS_TEST(GathersNoRowForEachEdge) {
  constexpr int64_t kEdges = 400'000, kNodes = 4000, kWidth = 256;
  for (const Grouping grouping : {G::kWhole, G::kSplits, G::kLengths, G::kIds, G::kRanges}) {
    const auto check = [&](const std::vector<Reduction>& reductions, int64_t heads) {
      Example example = Shaped(grouping, 1, kEdges, kNodes, kWidth);
      example.gather.emplace();
      example.table_rows = kNodes;
      if (heads > 0) example.weights.emplace(), example.heads = heads;
      for (const bool is_backward : {false, true}) {
        cuda::Rehearsal rehearsal;
        Rehearse(example, reductions, is_backward, rehearsal);
        Expect(rehearsal.bytes() < kEdges * kWidth, rehearsal.bytes(), " bytes for ",
               PropertiesOf(reductions[0]).name, " (", example.Describe(), ")");
      }
    };
    for (const Properties& row : kReductions) {
      if (row.is_index() || row.family == Family::kProduct) continue;
      if (row.weights != Weights::kRequired) check({row.reduction}, 0);
      if (row.weights == Weights::kNever) continue;
      for (const int64_t heads : {int64_t{4}, kWidth}) check({row.reduction}, heads);
    }
    check({R::kMean, R::kMax, R::kFirst}, 0);
  }
}

int64_t ScratchOf(const Example& example, Reduction reduction, bool is_backward) {
  cuda::Rehearsal rehearsal;
  Rehearse(example, {reduction}, is_backward, rehearsal);
  return rehearsal.bytes();
}

// The scratch that XLA reserves cannot depend on whether the ranges overlap. What they take beyond
// splits follows the result, and not x.
TPS_TEST(ReservesLittleForRanges) {
  constexpr int64_t kRows = 1'000'000, kWidth = 64, kRowBytes = 4 * kWidth;
  for (const int64_t size : {1, 3, 8, 20, 100, 1000, 100'000}) {
    const int64_t groups = kRows / size;
    const Example ranges = Shaped(G::kRanges, 1, kRows, groups, kWidth);
    const Example splits = Shaped(G::kSplits, 1, kRows, groups, kWidth);
    const auto check = [&](R reduction, bool is_backward, double results) {
      const int64_t more =
          ScratchOf(ranges, reduction, is_backward) - ScratchOf(splits, reduction, is_backward);
      Expect(more <= (results * groups + kRows / 100) * kRowBytes, more, " more bytes for ",
             PropertiesOf(reduction).name, " (", ranges.Describe(), ")");
    };
    for (const R reduction : {R::kSum, R::kMean, R::kMax}) check(reduction, false, 1.25);
    check(R::kSum, true, 1);
    check(R::kMean, true, 2);
    check(R::kMax, true, 4);
  }
  const Example ranges = Shaped(G::kRanges, 1, kRows, kRows / 20, kWidth);
  Expect(ScratchOf(ranges, R::kMax, true) < kRows * kRowBytes / 3, "over a third of x");
}

// The words of scratch that a sum over ranges of this length writes. One starts every 16 rows.
int64_t ScratchWritten(int64_t length, int64_t width, bool is_backward) {
  Example example = Shaped(G::kRanges, 1, 4320, 270, width);
  for (int64_t start = 0; start < example.rows; start += 16) {
    example.index.insert(example.index.end(), {start, std::min(start + length, example.rows)});
  }
  TestDevice device(false);
  Problem problem = ProblemOf(example);
  problem.index = device.Upload(example.index, true);
  void* rows = device.Upload(example.dtype, Numbers(example.rows * width));
  void* groups = device.Upload(example.dtype, Numbers(example.results()));
  constexpr int32_t kUnwritten = 0x12345678;
  const int64_t words = ScratchOf(example, R::kSum, is_backward) / 4;
  void* scratch = device.Upload(DType::kInt32, Numbers(words, kUnwritten));
  cuda::Arena arena(device.stream(), scratch, 4 * words);
  if (is_backward) {
    cuda::Spread(problem, {{R::kSum, groups}}, {rows}, arena);
  } else {
    problem.x = rows;
    cuda::Pool(problem, {{R::kSum, groups, 0}}, "", arena);
  }
  const Numbers after = device.Download(DType::kInt32, scratch, words);
  return words - std::count(after.begin(), after.end(), kUnwritten);
}

// The tree's steps compute no node for short disjoint ranges, in a call that is not small.
TPS_TEST(LeavesTheTreeEmptyForDisjointRanges) {
  constexpr int64_t kWidth = 63;
  Expect(ScratchWritten(16, kWidth, false) == 0, "a node was written");
  Expect(ScratchWritten(200, kWidth, false) > 100 * kWidth, "overlap needs no nodes");
  const int64_t of_endpoints = ScratchWritten(16, 1, true);
  Expect(ScratchWritten(16, kWidth, true) == of_endpoints, "a node was written backward");
  Expect(ScratchWritten(200, kWidth, true) > of_endpoints + 50 * kWidth, "no nodes backward");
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
