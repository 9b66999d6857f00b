// Which strategy a job takes, and how much scratch it then needs.

#ifndef TPS_TESTS_CORE_STRATEGIES_H_
#define TPS_TESTS_CORE_STRATEGIES_H_

#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "cc/core/error.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/strategy.h"

namespace tps::test {

inline Problem ProblemOf(Grouping grouping, int64_t rows, int64_t width, int64_t groups,
                         DType dtype = DType::kFloat32) {
  const Shape index = grouping == Grouping::kRanges ? Shape{groups, 2}
                      : grouping == Grouping::kIds  ? Shape{rows}
                                                    : Shape{groups};
  Problem problem({grouping, {}, {rows, width}, index, {}, {}, {}}, dtype);
  problem.SetGroups(groups);
  return problem;
}

inline void CheckChoices() {
  using cpu::Order, cpu::Strategy;
  constexpr int64_t kRows = 1'000'000;
  constexpr Reduction kSum = Reduction::kSum, kStd = Reduction::kStd;
  const struct {
    const char* what;
    Order order;
    int64_t groups, length, reach, width;
    Reduction reduction;
    Strategy forward, backward;
  } cases[] = {
      {"graphs", Order::kDisjoint, 40'000, 25, kRows, 64, kSum, Strategy::kDirect,
       Strategy::kDirect},
      {"narrow ids", Order::kUnsortedIds, 40'000, 0, 0, 1, kSum, Strategy::kScatter,
       Strategy::kScatter},
      {"wide ids", Order::kUnsortedIds, 400'000, 0, 0, 64, kSum, Strategy::kSort,
       Strategy::kScatter},
      {"wide ids in short groups", Order::kUnsortedIds, 8000, 128, 0, 64, kSum, Strategy::kScatter,
       Strategy::kScatter},
      {"the same in longer ones", Order::kUnsortedIds, 8000, 129, 0, 64, kSum, Strategy::kSort,
       Strategy::kScatter},
      {"wide ids in few groups", Order::kUnsortedIds, 1000, 0, 0, 64, Reduction::kMax,
       Strategy::kScatter, Strategy::kScatter},
      {"ids for std", Order::kUnsortedIds, 40'000, 0, 0, 1, kStd, Strategy::kSort, Strategy::kSort},
      {"two copies", Order::kSliding, 2, kRows, kRows, 64, kStd, Strategy::kDirect,
       Strategy::kCoarse},
      {"five copies", Order::kSliding, 5, kRows, kRows, 64, kStd, Strategy::kCoarse,
       Strategy::kCoarse},
      {"short windows", Order::kSliding, kRows, 3, 70, 1, kSum, Strategy::kDirect,
       Strategy::kTiles},
      {"windows", Order::kSliding, kRows, 1000, 1100, 1, kStd, Strategy::kSliding,
       Strategy::kTiles},
      {"wide windows", Order::kSliding, kRows, 5000, 5100, 256, kSum, Strategy::kTiles,
       Strategy::kTiles},
      {"nearby ranges", Order::kAny, kRows, 256, 600, 16, kSum, Strategy::kTiles, Strategy::kTiles},
      {"any ranges", Order::kAny, kRows, 256, kRows, 16, kSum, Strategy::kPyramid,
       Strategy::kPyramid},
      {"nearby ranges whose tiles are too large", Order::kAny, kRows / 4, 50'000, 62'000, 16, kStd,
       Strategy::kPyramid, Strategy::kPyramid},
  };
  for (const auto& test : cases) {
    const bool has_ids = test.order == Order::kUnsortedIds;
    const Problem problem =
        ProblemOf(has_ids ? Grouping::kIds : Grouping::kRanges, kRows, test.width, test.groups);
    const cpu::Lengths lengths = {test.groups * test.length, test.length, test.length};
    const cpu::Census census = {lengths, test.order, test.groups, kRows, test.reach};
    for (const bool backward : {false, true}) {
      const Strategy chosen = cpu::ChooseStrategy({problem, {test.reduction}, backward}, census);
      if (chosen == (backward ? test.backward : test.forward)) continue;
      Fail<std::logic_error>(test.what, backward ? ", backward," : "", " take ", NameOf(chosen));
    }
  }
}

// It runs all work on the calling thread, but asks for the scratch of several.
class CountingHost : public cpu::Host {
 public:
  int threads() const override { return 2; }
  void Schedule(std::function<void()>) override {}
  std::shared_ptr<void> Allocate(int64_t size) override {
    bytes = Greatest(bytes, *in_use_ += size);
    const auto free = [in_use = in_use_, size](void* data) {
      *in_use -= size;
      std::free(data);
    };
    return {std::aligned_alloc(64, (size + 63) & -64), free};
  }

  int64_t bytes = 0;  // at the peak

 private:
  const std::shared_ptr<int64_t> in_use_ = std::make_shared<int64_t>();
};

// Beyond four indices for each row and group, scratch must be within `allowed` bytes.
inline void CheckScratch(const char* what, Problem problem, const std::vector<int64_t>& index,
                         const std::vector<Reduction>& reductions, int64_t allowed) {
  const int64_t result_bytes = problem.groups * problem.row_bytes();
  std::vector<char> x(problem.rows_of_x() * problem.row_bytes()), gradient = x;
  std::vector<char> results(reductions.size() * result_bytes);
  problem.x = x.data();
  problem.index = {index.data(), true};
  std::vector<float> weights(problem.positions() * problem.heads, 1), of_weights = weights;
  if (problem.weighted()) problem.weights = weights.data();
  std::vector<Result> outputs;
  std::vector<Upstream> upstreams;
  for (const Reduction reduction : reductions) {
    outputs.push_back({reduction, &results[outputs.size() * result_bytes], 0});
    upstreams.push_back({reduction, outputs.back().data});
  }
  CountingHost forward, backward;
  cpu::Pool(problem, outputs, forward);
  cpu::Spread(problem, upstreams, {gradient.data(), of_weights.data(), nullptr}, backward);
  if (Greatest(forward.bytes, backward.bytes) <= allowed + 32 * (problem.rows + problem.groups))
    return;
  Fail<std::logic_error>(what, " take ", forward.bytes, " and ", backward.bytes,
                         " bytes of scratch");
}

inline void CheckScratch() {
  constexpr int64_t kRows = 40'000, kWidth = 64, kBytes = kRows * kWidth * 4;
  const std::vector<int64_t> lengths(kRows / 25, 25);
  const auto packed = [&](DType dtype) {
    return ProblemOf(Grouping::kLengths, kRows, kWidth, lengths.size(), dtype);
  };
  CheckScratch("products", packed(DType::kFloat32), lengths, {Reduction::kProd}, 0);
  CheckScratch("16-bit lists", packed(DType::kBFloat16), lengths,
               {Reduction::kMean, Reduction::kMax}, 0);

  std::vector<int64_t> ids(kRows);
  for (int64_t at = 0; at < kRows; ++at) ids[at] = at * 7919 % (kRows / 2);
  CheckScratch("ids in many groups", ProblemOf(Grouping::kIds, kRows, 8, kRows / 2), ids,
               {Reduction::kSum}, 0);
  for (int64_t& id : ids) id %= kRows / 25;
  CheckScratch("narrow rows by ids", ProblemOf(Grouping::kIds, kRows, 4, kRows / 25), ids,
               {Reduction::kStd}, 0);

  for (const int64_t length : {65, 130, 600}) {
    const Problem wide = ProblemOf(Grouping::kLengths, 20 * length, 1024, 20, DType::kBFloat16);
    CheckScratch("wide pieces", wide, std::vector<int64_t>(20, length), {Reduction::kStd},
                 wide.rows * wide.row_bytes() / 10);
  }

  std::vector<int64_t> few, windows, gather(kRows);
  for (int64_t at = 0; at < 20; ++at) few.insert(few.end(), {at, kRows - 7 * at});
  for (int64_t at = 1; at <= kRows; ++at) {
    windows.insert(windows.end(), {Greatest<int64_t>(at - 1 - at * 37 % 100, 0), at});
  }
  Problem long_ranges = ProblemOf(Grouping::kRanges, kRows, kWidth, 20);
  CheckScratch("long ranges", long_ranges, few, {Reduction::kStd}, 0);
  CheckScratch("windows", ProblemOf(Grouping::kRanges, kRows, kWidth, kRows), windows,
               {Reduction::kMax}, kBytes / 2);

  // Their states cannot be found tile by tile, and each takes several times a result's room.
  constexpr int64_t kFewer = kRows / 8;
  std::vector<int64_t> far;
  for (int64_t at = 1; at <= kFewer; ++at) far.insert(far.end(), {at * 7919 % 4001 % at, at});
  const cpu::Tuning usual = cpu::tuning;
  cpu::tuning.tile_bytes /= 16;
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    for (const int64_t rows : {kFewer, 8 * kFewer}) {
      const Problem problem = ProblemOf(Grouping::kRanges, rows, kWidth, kFewer, dtype);
      std::vector<int64_t> ranges = far;
      for (int64_t& bound : ranges) bound = bound * (rows / kFewer) - bound % (rows / kFewer);
      for (const Reduction reduction : {Reduction::kSum, Reduction::kMax, Reduction::kStd}) {
        CheckScratch("many long ranges", problem, ranges, {reduction},
                     4 * (rows + kFewer) * problem.row_bytes());
      }
    }
  }
  // They send so many messages to each slot that the spares count.
  std::vector<int64_t> crowded;
  for (int64_t at = 0; at < kFewer; ++at) crowded.insert(crowded.end(), {at % 7, at % 7 + 30});
  const Problem few_rows = ProblemOf(Grouping::kRanges, 40, kWidth, kFewer);
  CheckScratch("crowded ranges", few_rows, crowded, {Reduction::kStd},
               4 * (few_rows.rows + kFewer) * few_rows.row_bytes());

  constexpr int64_t kTable = 10;
  const auto gathered = [&](Grouping grouping, Shape index, std::optional<Shape> weights = {}) {
    Problem problem({grouping, {}, {kTable, kWidth}, index, {}, weights, Shape{kRows}},
                    DType::kFloat32);
    problem.gather = {gather.data(), true};
    return problem;
  };
  const auto allowed_for = [](int64_t results) { return 4 * (kTable + results) * kWidth * 4; };
  const int64_t bags = lengths.size();
  CheckScratch("weighted bags", gathered(Grouping::kLengths, {bags}, Shape{kRows}), lengths,
               {Reduction::kMean}, allowed_for(bags));
  CheckScratch("attention over bags", gathered(Grouping::kLengths, {bags}, Shape{kRows}), lengths,
               {Reduction::kAttention}, allowed_for(bags));
  // Its weights are put in order, and it keeps a row of factors for each bag.
  Problem heads(
      {Grouping::kLengths, {}, {kTable, 4, kWidth / 4}, {bags}, {}, Shape{kRows, 4}, Shape{kRows}},
      DType::kFloat32);
  heads.gather = {gather.data(), true};
  CheckScratch("heads", heads, lengths, {Reduction::kAttention}, allowed_for(bags) / 2);
  // These heads take turns, and each would be a copy of 2.5 MB.
  Problem large(
      {Grouping::kLengths, {}, {kRows, 4, kWidth / 4}, {4}, {}, Shape{100, 4}, Shape{100}},
      DType::kFloat32);
  large.gather = {gather.data(), true};
  CheckScratch("heads over a large table", large, {25, 25, 25, 25}, {Reduction::kStd}, 100'000);
  CheckScratch("lists of bags", gathered(Grouping::kLengths, {bags}), lengths,
               {Reduction::kMax, Reduction::kLast}, allowed_for(2 * bags));
  constexpr int64_t kMany = kRows / 5;
  std::vector<int64_t> many;
  for (int64_t at = 1; at <= kMany; ++at) many.insert(many.end(), {at * 7919 % (5 * at), 5 * at});
  for (const Reduction reduction : {Reduction::kSum, Reduction::kStd}) {
    CheckScratch("many gathered ranges", gathered(Grouping::kRanges, {kMany, 2}), many, {reduction},
                 allowed_for(kMany));
  }
  cpu::tuning = usual;
  CheckScratch("gathered ranges", gathered(Grouping::kRanges, {20, 2}), few, {Reduction::kMax},
               kBytes / 20);
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_STRATEGIES_H_
