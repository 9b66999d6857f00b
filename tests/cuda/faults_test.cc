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
                const std::string& gradients = "....NNNN") {
  for (const R reduction : {R::kSum, R::kMax, R::kProd, R::kFirst}) {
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
  CheckFault(Pair(Grouping::kIds, {0, 1, 0, 1, 0, 2, kHuge, 1}),
             "ids[1, 1] = 2 is not below num_groups = 2", "..NN");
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

// The sanitizer is the judge: no junk may lead a kernel out of bounds.
TPS_TEST(StaysInBoundsWithJunkIndices) {
  Random random(4);
  int spoiled = 0;
  for (int round = 0; round < 150; ++round) {
    using G = Grouping;
    const G grouping = random.Of({G::kRanges, G::kSplits, G::kLengths, G::kIds});
    const R reduction = random.Of({R::kSum, R::kProd, R::kMax, R::kLast});
    Example example = RandomExample(random, DType::kFloat32, grouping, {reduction}, false);
    example.has_64_bit_indices = true;
    std::fill(example.x.begin(), example.x.end(), 1);
    for (Integers* indices : {&example.index, example.gather ? &*example.gather : &example.index}) {
      for (int64_t& index : *indices) {
        if (!random.OneIn(indices->size() / 2 + 1)) continue;
        index = random.Of<int64_t>({-kHuge - 1, -1, 0, example.rows, example.rows + 1, kHuge});
      }
    }
    const std::string results = NanPattern(RunPool(example, {reduction}, Mode::kNeverRaises)[0]);
    RunSpread(example, {{reduction}}, Mode::kNeverRaises);
    if (results.find('N') == std::string::npos) continue;
    ++spoiled;
    ExpectInvalid("] = ", [&] { RunPool(example, {reduction}, Mode::kRaises); });
  }
  Expect(spoiled > 50, "only ", spoiled, " examples were bad");
}

TPS_TEST(CountsGroups) {
  const auto count = [](Integers ids) { return RunCountGroups(Pair(Grouping::kIds, ids)); };
  Expect(count({0, 1, 0, 1, -1, 41, 0, 0}) == 42, "ids up to 41");
  Expect(count(Integers(8, -3)) == 0, "negative ids");
  Expect(count(Integers(8, kHuge)) == kHuge, "the greatest id");
}

#ifdef TPS_CUDA_SHIM
TPS_TEST(NamesObstacles) {
  shim::capability = 61;
  ExpectToContain(cuda::Obstacle(), "TPS_CUDA_ARCHITECTURES=61 and nvcc 12");
  shim::capability = 75;
  shim::driver_version = 12040;
  ExpectToContain(cuda::Obstacle(), "CUDA 13.1, but the NVIDIA driver supports only CUDA 12.4");
  shim::driver_version = 13000;
  Expect(cuda::Obstacle().empty(), cuda::Obstacle());
  shim::capability = 90;
  ExpectToContain(cuda::Obstacle(), "supports only CUDA 13.0");
  shim::driver_version = CUDART_VERSION;
}
#endif

TPS_TEST(SeesNoObstacleHere) { Expect(cuda::Obstacle().empty(), cuda::Obstacle()); }

}  // namespace
}  // namespace tps::testing
