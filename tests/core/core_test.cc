// The CPU backend, with no framework, on seeded random problems: results against the oracle,
// gradients against its finite differences, and corrupted indices against the rules.
//
// Usage: core_test [problems per target [seed]]. With a seed, only the random problems run.

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <random>
#include <thread>

#include "cc/core/error.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/targets.h"
#include "cc/cpu/tuning.h"
#include "tests/core/buffers.h"
#include "tests/core/missing.h"
#include "tests/core/oracle.h"
#include "tests/core/rolling.h"
#include "tests/core/row_update.h"
#include "tests/core/selection.h"
#include "tests/core/strategies.h"

namespace tps::test {
namespace {

using Integers = std::vector<int64_t>;

std::mt19937_64 generator;

int64_t Below(int64_t bound) { return generator() % bound; }

template <class T>
T OneOf(std::initializer_list<T> choices) {
  return choices.begin()[Below(choices.size())];
}

template <class Draw>
auto Several(int64_t count, Draw draw) {
  std::vector<decltype(draw())> values(count);
  std::generate(values.begin(), values.end(), draw);
  return values;
}

void Expect(bool holds, const char* what) {
  if (!holds) Fail<std::logic_error>(what);
}

class ThreadHost : public cpu::Host {
 public:
  ~ThreadHost() override {
    for (std::thread& thread : threads_) thread.join();
  }
  int threads() const override { return count_; }
  void Schedule(std::function<void()> task) override { threads_.emplace_back(std::move(task)); }
  std::shared_ptr<void> Allocate(int64_t bytes) override {
    void* data;
    Expect(posix_memalign(&data, 64, bytes) == 0, "out of memory");
    return {std::memset(data, 0xff, bytes), &std::free};
  }

 private:
  int count_ = OneOf({1, 1, 3});
  std::vector<std::thread> threads_;
};

// A problem of the shape [batch, outer, rows, heads, width / heads].
struct Case {
  Case() {
    const auto cut = [&] { return Below(rows + 1); };
    for (int64_t example = 0; example < batch; ++example) {
      Integers own = Several(groups + 1, cut);
      std::sort(own.begin(), own.end());
      if (grouping == Grouping::kRanges) {
        own = Several(2 * groups, cut);
        const int64_t run = OneOf<int64_t>({2, 2, 2 * groups});
        for (auto at = own.begin(); at != own.end(); at += run) std::sort(at, at + run);
        if (Below(2)) Slide(own);
      } else if (grouping == Grouping::kLengths) {
        std::adjacent_difference(own.begin(), own.end(), own.begin());
        own.erase(own.begin());
      } else if (grouping == Grouping::kIds) {
        own = Several(rows, [&] { return Below(groups + 1) - 1; });
        if (Below(2)) std::sort(own.begin(), own.end(), std::less<uint64_t>());
      }
      index.insert(index.end(), own.begin(), own.end());
    }
    if (Below(3) == 0) mask = Several(positions, [] { return char{Below(4) > 0}; });
    if (Below(grouping == Grouping::kIds ? 2 : 4) == 0)
      gather = Several(positions, [&] { return Below(table); });
    const bool is_signed = dtype < DType::kUInt8;
    x = Several((gather ? table : positions) * width, [&]() -> Number {
      if (reduction == Reduction::kProd) return Below(50) == 0 ? 0 : is_signed && Below(2) ? -1 : 1;
      return Number(Below(64) - (is_signed ? 32 : 0)) / (IsFloat(dtype) ? 16 : 1);
    });
    weights = Several(positions * heads, [&] { return weighted ? Number(1 + Below(8)) / 4 : 1; });
  }

  // Makes starts and ends ascend, but for a few ranges that turn empty.
  static void Slide(Integers& ranges) {
    for (const int side : {0, 1}) {
      Integers bounds;
      for (size_t at = side; at < ranges.size(); at += 2) bounds.push_back(ranges[at]);
      std::sort(bounds.begin(), bounds.end());
      for (size_t at = 0; at < bounds.size(); ++at) ranges[2 * at + side] = bounds[at];
    }
    // Short ones leave gaps, and a mask empties some of them.
    const int64_t longest = OneOf({2, 1 << 20});
    for (size_t at = 0; at < ranges.size(); at += 2) {
      ranges[at + 1] = Least(ranges[at + 1], ranges[at] + longest);
      if (Below(8) == 0) ranges[at] = ranges[at + 1] = 0;
    }
  }

  void Corrupt() {
    Integers& target = gather && Below(2) ? *gather : index;
    if (target.empty()) return;
    const int64_t most = index_type == DType::kInt32 ? INT32_MAX : INT64_MAX;
    for (int count = 1 + Below(3); count > 0; --count) {
      target[Below(target.size())] = OneOf<int64_t>(
          {-1, -2, rows, rows + 1, groups, table, most, most - 1, -most - 1, Below(9)});
    }
  }

  // The unmasked rows of each group of each slice, or nothing if an index breaks the rules.
  std::optional<std::vector<Integers>> Members() const {
    std::vector<Integers> all;
    for (int64_t slice = 0; slice < batch * outer; ++slice) {
      const int64_t* own = index.data() + slice / outer * (index.size() / batch);
      const bool has_ids = grouping == Grouping::kIds;
      if (has_ids && std::any_of(own, own + rows, [&](int64_t id) { return id >= groups; }))
        return {};
      if (grouping == Grouping::kSplits && (own[0] < 0 || own[0] > rows)) return {};
      __int128 start = 0, end = 0;
      for (int64_t group = 0; group < groups; ++group) {
        if (grouping == Grouping::kRanges) start = own[2 * group], end = own[2 * group + 1];
        if (grouping == Grouping::kSplits) start = own[group], end = own[group + 1];
        if (grouping == Grouping::kLengths) start = end, end += own[group];
        if (has_ids) end = rows;
        if (start != end && (start < 0 || start > end || end > rows)) return {};
        all.emplace_back();
        for (int64_t row = start; row < end; ++row) {
          const int64_t at = slice * rows + row;
          if ((has_ids && own[row] != group) || (mask && !(*mask)[at])) continue;
          if (gather && ((*gather)[at] < 0 || (*gather)[at] >= table)) return {};
          all.back().push_back(row);
        }
      }
    }
    return all;
  }

  Numbers Oracle(Reduction of, const Numbers& data, const Numbers& row_weights) const {
    const std::vector<Integers> members = *Members();
    Numbers results;
    for (size_t group = 0; group < members.size(); ++group) {
      for (int64_t column = 0; column < width; ++column) {
        Numbers values, own_weights;
        for (const int64_t row : members[group]) {
          const int64_t at = group / groups * rows + row;
          values.push_back(data[(gather ? (*gather)[at] : at) * width + column]);
          own_weights.push_back(row_weights[at * heads + column / (width / heads)]);
        }
        results.push_back(values.empty() ? 0 : Reduce(of, values, own_weights, members[group]));
      }
    }
    return results;
  }

  Signature Shapes() const {
    const Shape per_row = {batch, outer, rows};
    Signature shapes = {grouping, 2, {batch, outer, rows, heads, width / heads}, {}, {}, {}, {}};
    shapes.groups = grouping == Grouping::kRanges ? Shape{batch, groups, 2}
                                                  : Shape{batch, int64_t(index.size()) / batch};
    if (mask) shapes.mask = per_row;
    if (weighted) shapes.weights = heads == 1 ? per_row : Shape{batch, outer, rows, heads};
    if (gather) shapes.gather = per_row, shapes.x = {table, heads, width / heads};
    return shapes;
  }

  const Grouping grouping = static_cast<Grouping>(Below(5) % 4);
  const Properties& properties =
      Below(4) ? kReductions[Below(std::size(kReductions))]
               : PropertiesOf(OneOf({Reduction::kSum, Reduction::kMean, Reduction::kAttention}));
  const Reduction reduction = properties.reduction;
  const bool is_float_only = !(properties.kinds & kInteger);
  const DType dtype = static_cast<DType>(Below(is_float_only || Below(2) ? 4 : 12));
  const DType index_type = OneOf({DType::kInt32, DType::kInt64});
  const bool weighted = properties.weights == Weights::kRequired ||
                        (properties.weights == Weights::kOptional && IsFloat(dtype) && Below(2));
  const std::vector<Reduction> reductions =
      weighted && Below(6) == 0
          ? std::vector{OneOf({Reduction::kFirst, Reduction::kLast, Reduction::kMean}), reduction}
          : std::vector{reduction};
  const int64_t heads = weighted ? OneOf({1, 1, 1, 2, 3, 4, 8, 19}) : 1;
  const int64_t batch = OneOf({1, 1, 2}), outer = OneOf({1, 1, 1, 2}),
                table = OneOf({1, 40, 40, 700});
  const int64_t width = heads > 1 ? heads * OneOf({1, 1, 2, 4, 5, 8, 12, 16, 20})
                                  : OneOf({1, 1, 1, 2, 3, 3, 4, 6, 8, 17, 32, 70, 150}),
                groups = OneOf({0, 1, 3, 3, 19, 19, width < 4 ? 70 : 19});
  const int64_t rows = OneOf({0, 1, 7, 7, 40, 40,
                              width < 4                               ? 1300
                              : heads > 1 && width < 50 && groups < 4 ? 500
                                                                      : 90});
  const int64_t positions = batch * outer * rows;
  Integers index;
  std::optional<std::vector<char>> mask;
  std::optional<Integers> gather;
  Numbers x, weights;
};

Number Tolerance(DType dtype) {
  return dtype == DType::kBFloat16 ? 1e-2 : dtype == DType::kFloat16 ? 2e-3 : 2e-5;
}

void Compare(Array& results, DType dtype, const Numbers& expected) {
  for (size_t at = 0; at < expected.size(); ++at) {
    if (IsFloat(dtype)) {
      Expect(
          std::abs(results[at] - expected[at]) <= Tolerance(dtype) * (1 + std::abs(expected[at])),
          "a float result is wrong");
    } else {
      const Number difference = results[at] - std::trunc(expected[at]);
      Expect(std::fmod(difference, std::ldexp(1.0, 8 * SizeOf(dtype))) == 0, "an integer is wrong");
    }
  }
}

void CheckResults(const Case& test, const Problem& problem) {
  const DType dtype = IsIndexValued(test.reduction) ? DType::kInt64 : test.dtype;
  std::vector<Array> arrays(test.reductions.size(), {dtype, problem.all_groups() * test.width});
  std::vector<Result> results;
  for (const Reduction reduction : test.reductions) {
    results.push_back({reduction, arrays[results.size()].data(), 0});
  }
  ThreadHost host;
  cpu::Pool(problem, results, host);
  Expect(test.Members().has_value(), "a bad index was accepted");
  for (size_t at = 0; at < arrays.size(); ++at) {
    Compare(arrays[at], dtype, test.Oracle(test.reductions[at], test.x, test.weights));
  }
}

// Along a direction that is a function of the value, so that ties stay ties.
void CheckGradients(const Case& test, const Problem& problem) {
  const Numbers upstream =
      Several(problem.all_groups() * test.width, [] { return Number(Below(5) - 2); });
  Array given(test.dtype, upstream), of_x(test.dtype, test.x.size());
  Array of_weights(RealOf(test.dtype), test.weights.size());
  Integers rows(test.x.size() / test.width);
  std::iota(rows.begin(), rows.end(), 0);
  Gradients gradients = {of_x.data(), of_weights.data(), nullptr};
  if (test.weighted) gradients.wanted = OneOf({Wanted::kBoth, Wanted::kX, Wanted::kWeights});
  const bool moves_x = gradients.wants_x();
  const bool moves_weights = test.weighted && gradients.wants_weights();
  if (!moves_weights) gradients.weights = nullptr;
  if (!moves_x) {
    gradients.x = nullptr;
  } else if (test.gather && Below(2)) {
    gradients.x = nullptr;
    gradients.allocate_rows = [&](int64_t count) {
      rows = Integers(count);
      of_x = Array(test.dtype, count * test.width);
      return SparseRows{rows.data(), of_x.data()};
    };
  }
  ThreadHost host;
  std::vector<Upstream> upstreams;
  for (const Reduction reduction : test.reductions) upstreams.push_back({reduction, given.data()});
  cpu::Spread(problem, upstreams, gradients, host);
  Expect(test.Members().has_value(), "a bad index was accepted");

  const auto direction = [](Number value) { return 1.5 + std::sin(9 * double(value)); };
  Number slope = 0, scale = 1;
  const auto add = [&](Number term) { slope += term, scale += std::abs(term); };
  for (size_t at = 0; moves_x && at < rows.size() * test.width; ++at) {
    add(of_x[at] * direction(test.x[rows[at / test.width] * test.width + at % test.width]));
  }
  for (size_t at = 0; moves_weights && at < test.weights.size(); ++at) {
    add(of_weights[at] * direction(test.weights[at]));
  }
  for (const Number step : {1e-7, -1e-7}) {
    Numbers x = test.x, weights = test.weights;
    for (Number& value : x) value += moves_x * step * direction(value);
    for (Number& value : weights) value += moves_weights * step * direction(value);
    for (const Reduction reduction : test.reductions) {
      const Numbers moved = test.Oracle(reduction, x, weights);
      for (size_t at = 0; at < moved.size(); ++at) slope -= upstream[at] * moved[at] / (2 * step);
    }
  }
  Expect(std::abs(slope) <= Tolerance(test.dtype) * scale, "a gradient is wrong");
}

// Some have a number out of range, so that the call must sort for itself.
std::vector<int32_t> SortedEdges(const Problem& problem, bool by_rows) {
  const auto array_of = [&](const void* data, Element element) {
    return tps::Array{element, {problem.rows}, const_cast<void*>(data)};
  };
  const Element index = Element::Of(problem.index.is_64_bit ? DType::kInt64 : DType::kInt32);
  EdgesCall call = {
      array_of(problem.index.data, index), array_of(problem.gather.data, index), {}, by_rows};
  if (problem.masked()) call.mask = array_of(problem.mask, {DType::kUInt8, kBool});
  std::vector<int32_t> sorted(kRowsOfSortedEdges * problem.rows);
  ThreadHost host;
  cpu::SortEdges(call, sorted.data(), host);
  if (Below(4) == 0) sorted[Below(sorted.size())] = OneOf({5000, INT32_MAX});
  return sorted;
}

void CheckOneProblem() {
  cpu::tuning = {};
  if (Below(3)) {
    cpu::tuning.elements_per_worker = 1;
    cpu::tuning.bundle_elements = 64;
    cpu::tuning.piece_elements = 1;
    cpu::tuning.direct_rows_per_range = OneOf({-1, -1, 1 << 20});
    cpu::tuning.widest_scatter = OneOf({0, 1 << 20});
    cpu::tuning.streamed_bytes = 0;
    cpu::tuning.streamed_output_bytes = 0;
    cpu::tuning.tiny_rows_per_pair = OneOf({0, 7, 1 << 20});
    cpu::tuning.greatest_32_bit_index = OneOf({0, INT32_MAX});
    cpu::tuning.coarse_entries_per_range = OneOf({0, 1 << 20, 1 << 20});
    cpu::tuning.tile_bytes = OneOf({1, 2000, 1 << 20});
    cpu::tuning.tile_reaches = OneOf({0, 1});
    cpu::tuning.ranges_per_chunk = OneOf({1, 3});
    cpu::tuning.scattered_bytes = 0;
    cpu::tuning.flat_rows_per_group = OneOf({0, 1 << 20});
    cpu::tuning.bundle_results = OneOf({1, 1024});
    cpu::tuning.narrowest_single_head = OneOf({1, 1 << 20});
    cpu::tuning.rows_of_single_head = 0;
    cpu::tuning.picked_weight_bytes = OneOf({0, 32, 1 << 20});
    cpu::tuning.widest_attending_head = OneOf({0, 128, 128});
    cpu::tuning.most_values_looked_up = OneOf({0, 1 << 20});
    cpu::tuning.narrowest_buffered_bytes = OneOf({0, 256});
  }
  Case test;
  if (Below(4) == 0) test.Corrupt();
  const auto numbers = [](const Integers& values) { return Numbers(values.begin(), values.end()); };
  Array x(test.dtype, test.x), weights(RealOf(test.dtype), test.weights);
  Array index(test.index_type, numbers(test.index));
  Array gather(test.index_type, numbers(test.gather.value_or(Integers())));
  Problem problem(test.Shapes(), test.dtype);
  problem.SetGroups(test.groups);
  problem.x = x.data();
  problem.index = {index.data(), test.index_type == DType::kInt64};
  problem.gather = {gather.data(), test.index_type == DType::kInt64};
  if (test.mask) problem.mask = reinterpret_cast<const bool*>(test.mask->data());
  if (test.weighted) problem.weights = weights.data();
  if (const auto members = test.Members(); members && !test.weighted) {
    ThreadHost host;
    if (Below(2)) CheckMissing(problem, test.reduction, test.x, *members, generator, host);
    if (Below(2)) CheckScan(problem, test.reduction, test.x, *members, generator, host);
    if (Below(2)) CheckLogSoftmax(problem, test.x, *members, host);
  }
  std::vector<int32_t> by_group, by_row;
  if (test.grouping == Grouping::kIds && test.gather && test.rows > 0 && problem.slices() == 1) {
    if (Below(4)) problem.by_group = (by_group = SortedEdges(problem, false)).data();
    if (Below(4)) problem.by_row = (by_row = SortedEdges(problem, true)).data();
  }
  for (const auto check : {CheckResults, CheckGradients}) {
    try {
      check(test, problem);
    } catch (const InvalidArgument&) {
      Expect(!test.Members(), "a sound index was refused");
    }
    if (!IsFloat(test.dtype) || IsIndexValued(test.reduction)) break;
  }
}

}  // namespace
}  // namespace tps::test

int main(int count, char** arguments) {
  const int64_t problems = count > 1 ? std::atoll(arguments[1]) : 2000;
  const int64_t first_seed = count > 2 ? std::atoll(arguments[2]) : 0;
  if (count <= 2) {
    tps::test::CheckChoices();
    tps::test::CheckScratch();
    tps::test::CheckLowBuffer();
  }
  for (int at = 0; const char* target = tps_cpu_targets(at); ++at) {
    tps_set_cpu_target(target);
    for (int64_t seed = first_seed; seed < first_seed + problems; ++seed) {
      tps::test::generator.seed(seed);
      try {
        tps::test::CheckOneProblem();
        if (seed % 16 == 0) tps::test::CheckRolling<tps::test::ThreadHost>(tps::test::generator);
        if (tps::test::ThreadHost host; seed % 16 == 1)
          tps::test::CheckRowUpdate(tps::test::generator, host);
        if (seed % 4 == 0) tps::test::CheckSelection<tps::test::ThreadHost>(seed);
      } catch (const std::exception& error) {
        std::printf("%s, seed %lld: %s\n", target, static_cast<long long>(seed), error.what());
        return 1;
      }
    }
    std::printf("%s: %lld problems passed\n", target, static_cast<long long>(problems));
  }
}
