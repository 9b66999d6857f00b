// Bad indices: an error where the device can raise, and NaN within bounds where it cannot.

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/cuda/driver.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

using R = Reduction;
constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

// Two examples of four rows and two groups. The tests spoil the second.
Example Pair(Grouping grouping, Integers index) {
  Example example;
  example.grouping = grouping;
  example.batch = example.groups = 2;
  example.rows = 4;
  example.x = {1, 2, 3, 4, 5, 6, 7, 8};
  example.index = std::move(index);
  return example;
}

std::string NanPattern(const Numbers& numbers) {
  std::string pattern;
  for (const Number number : numbers) pattern += std::isnan(number) ? 'N' : '.';
  return pattern;
}

void CheckFault(const Example& example, const std::string& message, const std::string& results,
                const std::string& gradients = "....NNNN",
                std::initializer_list<R> reductions = {R::kSum, R::kMean, R::kMax, R::kProd,
                                                       R::kFirst}) {
  for (const R reduction : reductions) {
    ExpectInvalid(message, [&] { RunPool(example, {reduction}, Mode::kRaises); });
    ExpectInvalid(message, [&] { RunSpread(example, {{reduction}}, Mode::kRaises); });
    ExpectToContain(NanPattern(RunPool(example, {reduction}, Mode::kNeverRaises)[0]), results);
    ExpectToContain(NanPattern(RunSpread(example, {{reduction}}, Mode::kNeverRaises).x), gradients);
  }
}

TPS_TEST(RefusesBadRanges) {
  const auto with = [](int64_t start, int64_t end) {
    return Pair(Grouping::kRanges, {0, 2, 1, 4, start, end, 0, 4});
  };
  CheckFault(with(2, 5), "ranges[1, 0] = [2, 5) ends past the 4 rows of x", "..N.");
  CheckFault(with(3, 1), "ranges[1, 0] = [3, 1) ends before it starts", "..N.");
  CheckFault(with(-kHuge, kHuge), "starts before row 0", "..N.");
}

TPS_TEST(RefusesBadSplits) {
  CheckFault(Pair(Grouping::kSplits, {0, 2, 4, 0, 3, 1}), "splits[1, 2] = 1 is less than", "...N");
  CheckFault(Pair(Grouping::kSplits, {0, 2, 4, 0, 3, 9}), "splits[1, 2] = 9 is past", "...N");
  Example no_groups = Pair(Grouping::kSplits, {0, 5});
  no_groups.groups = 0;
  ExpectInvalid("splits[1, 0] = 5", [&] { RunPool(no_groups, {R::kSum}, Mode::kRaises); });
}

TPS_TEST(RefusesBadLengths) {
  CheckFault(Pair(Grouping::kLengths, {2, 2, -1, 2}), "lengths[1, 0] = -1 is negative", "..NN");
  CheckFault(Pair(Grouping::kLengths, {2, 2, 2, kHuge}), "starts at row 2 and ends past", "...N");
  CheckFault(Pair(Grouping::kLengths, {3, 2, 2, 2}), "lengths[0, 1] = 2", ".N..", "NNNN....");
}

TPS_TEST(RefusesBadIds) {
  const Example example = Pair(Grouping::kIds, {0, 1, 0, 1, 0, 2, kHuge, 1});
  const std::string message = "ids[1, 1] = 2 is not below num_groups = 2";
  CheckFault(example, message, "..NN", "....NNNN", {R::kMean, R::kMax, R::kProd, R::kFirst});
  // In the gradient of a sum, no row depends on another's id.
  CheckFault(example, message, "..NN", ".....NN.", {R::kSum});
}

TPS_TEST(RefusesBadGatherIndices) {
  Example example = Pair(Grouping::kIds, {0, 1, 0, 1, -1, 1, 0, 0});
  example.table_rows = 8;
  example.gather = {0, 1, 2, 3, -1, 5, 8, -1};
  const std::string message = "gather[1, 0, 2] = 8 is not one of the 8 rows of x";
  CheckFault(example, message, "..N.", "NNNNNNNN");
  ExpectInvalid(message, [&] { RunSpread(example, {{R::kSum}}, Mode::kSparse); });
  example.table_rows = 0;
  example.x = {};
  CheckFault(example, "gather[0, 0, 0] = 0", "NNNN", "");
}

// This is `dot`, which by ids takes no sort and no census.
TPS_TEST(RefusesBadIndicesForTheWeightsAlone) {
  const auto check = [](Example example, const std::string& message, const std::string& pattern) {
    example.weights.emplace(example.positions(), 1);
    example.wanted = Wanted::kWeights;
    ExpectInvalid(message, [&] { RunSpread(example, {{R::kSum}}, Mode::kRaises); });
    ExpectToContain(NanPattern(RunSpread(example, {{R::kSum}}, Mode::kNeverRaises).weights),
                    pattern);
  };
  check(Pair(Grouping::kSplits, {0, 2, 4, 0, 3, 9}), "splits[1, 2] = 9", "....NNNN");
  Example example = Pair(Grouping::kIds, {0, 1, 0, 1, 0, 2, 0, 1});
  check(example, "ids[1, 1] = 2", ".....N..");
  example.table_rows = 8;
  example.gather = Integers(8, 3);
  check(example, "ids[1, 1] = 2", "NNNNNNNN");
  example.index[5] = 1;
  example.gather->back() = 8;
  check(example, "gather[1, 0, 3] = 8", "NNNNNNNN");
}

TPS_TEST(RefusesBadIndicesWithNothingToCompute) {
  for (int64_t Example::* size : {&Example::outer, &Example::width}) {
    for (Example example :
         {Pair(Grouping::kRanges, {0, 2, 1, 4, 2, 5, 0, 4}),
          Pair(Grouping::kSplits, {0, 2, 4, 0, 3, 1}), Pair(Grouping::kLengths, {2, 2, -1, 2}),
          Pair(Grouping::kIds, {0, 1, 0, 1, 0, 2, 0, 1})}) {
      example.*size = 0;
      example.x = {};
      for (const R reduction : {R::kSum, R::kMax}) {
        ExpectInvalid("[1, ", [&] { RunPool(example, {reduction}, Mode::kRaises); });
        ExpectInvalid("[1, ", [&] { RunSpread(example, {{reduction}}, Mode::kRaises); });
      }
    }
  }
}

// Among splits that are out of order, the search for the owner of a leaf may miss it.
TPS_TEST(GivesALongGroupAmongBadSplitsItsSumOrNan) {
  Example example;
  example.grouping = Grouping::kSplits;
  example.rows = 4000;
  example.x.assign(example.rows, 1);
  for (const size_t place : {0, 500, 999}) {
    example.groups = 1000;
    example.index.assign(example.groups + 1, place == 999 ? 1 : 0);
    example.index[place] = 0;
    example.index[place + 1] = example.rows;
    const Number sum = RunPool(example, {R::kSum}, Mode::kNeverRaises)[0][place];
    Expect(sum == example.rows || std::isnan(sum), "group ", place, " sums to ", sum);
  }
}

// All kernels run before any check is read, and the sanitizer is the judge: no junk may lead one
// out of bounds.
TPS_TEST(StaysInBoundsWithJunkIndices) {
  Random random(4);
  int spoiled = 0;
  for (int round = 0; round < 300; ++round) {
    using G = Grouping;
    const G grouping = random.Of({G::kRanges, G::kSplits, G::kLengths, G::kIds, G::kWhole});
    const bool weighted = random.OneIn(4);
    const R reduction = weighted ? random.Of({R::kSum, R::kMean, R::kVar, R::kAttention})
                                 : random.Of({R::kSum, R::kMean, R::kProd, R::kMax, R::kLast});
    Example example = RandomExample(random, DType::kFloat32, grouping, {reduction}, weighted);
    std::fill(example.x.begin(), example.x.end(), 1);
    if (weighted) std::fill(example.weights->begin(), example.weights->end(), 1);
    AddJunkIndices(random, example);
    const std::string results = NanPattern(RunPool(example, {reduction}, Mode::kNeverRaises)[0]);
    const std::string gradient =
        NanPattern(RunSpread(example, {{reduction}}, Mode::kNeverRaises).x);
    if (results.find('N') == std::string::npos) continue;
    ++spoiled;
    if (!gradient.empty()) ExpectToContain(gradient, "N");
    ExpectInvalid("] = ", [&] { RunPool(example, {reduction}, Mode::kRaises); });
    const Mode mode = example.gather && random.OneIn(2) ? Mode::kSparse : Mode::kRaises;
    ExpectInvalid("] = ", [&] { RunSpread(example, {{reduction}}, mode); });
  }
  Expect(spoiled > 100, "only ", spoiled, " examples were bad");
}

TPS_TEST(CountsGroups) {
  const auto count = [](Integers ids) { return RunCountGroups(Pair(Grouping::kIds, ids)); };
  Expect(count({0, 1, 0, 1, -1, 41, 0, 0}) == 42, "ids up to 41");
  Expect(count(Integers(8, -3)) == 0, "negative ids");
  Expect(count(Integers(8, kHuge)) == kHuge, "the greatest id");
}

#ifdef TPS_CUDA_SHIM
TPS_TEST(NamesObstacles) {
  shim::capabilities = {75, 61};
  ExpectToContain(cuda::Obstacle(), "TPS_CUDA_ARCHITECTURES=61,75 and nvcc 12");
  ExpectToContain(cuda::Obstacle({1}), "TPS_CUDA_ARCHITECTURES=61 and nvcc 12");
  Expect(cuda::Obstacle({0}).empty(), "a hidden card counts");
  shim::capabilities = {75};
  shim::driver_version = 12040;
  ExpectToContain(cuda::Obstacle(), "CUDA 13.1, but the NVIDIA driver supports only CUDA 12.4");
  shim::driver_version = 13000;
  Expect(cuda::Obstacle().empty(), cuda::Obstacle());
  shim::capabilities = {90};
  ExpectToContain(cuda::Obstacle(), "supports only CUDA 13.0");
  shim::driver_version = CUDART_VERSION;
}
#endif

TPS_TEST(SeesNoObstacleHere) { Expect(cuda::Obstacle().empty(), cuda::Obstacle()); }

}  // namespace
}  // namespace tps::testing
