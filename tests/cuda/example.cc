#include "tests/cuda/example.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "tests/cuda/oracle.h"

namespace tps::testing {
namespace {

// Even, or with most of the rows in one group.
Integers RandomSplits(Random& random, int64_t groups, int64_t rows) {
  const bool is_skewed = random.OneIn(2);
  Integers splits(groups + 1);
  for (int64_t& split : splits) {
    split = random.Between(0, is_skewed ? rows / 8 : rows);
    if (is_skewed && random.OneIn(2)) split = rows - split;
  }
  std::sort(splits.begin(), splits.end());
  if (random.OneIn(2)) splits.front() = 0;
  if (random.OneIn(2)) splits.back() = rows;
  return splits;
}

// Disjoint but in reverse, short, long, or all from row 0.
Integers RandomRanges(Random& random, int64_t groups, int64_t rows) {
  const int64_t style = random.Between(0, 3);
  const Integers splits = RandomSplits(random, groups, rows);
  Integers ranges;
  for (int64_t group = groups - 1; group >= 0; --group) {
    int64_t start = style == 3 ? 0 : random.Between(0, rows);
    int64_t end = random.Between(start, style == 1 ? std::min(start + 20, rows) : rows);
    if (style == 0) start = splits[group], end = splits[group + 1];
    if (random.OneIn(12)) start = end = random.Of<int64_t>({-1, 0, rows + 5});
    ranges.insert(ranges.end(), {start, end});
  }
  return ranges;
}

Integers RandomIds(Random& random, int64_t groups, int64_t rows, bool sorted) {
  const int64_t crowded = random.OneIn(2) ? random.Between(-1, groups - 1) : -2;
  Integers ids(rows);
  for (int64_t& id : ids) {
    id = crowded >= -1 && !random.OneIn(4) ? crowded : random.Between(-2, groups - 1);
  }
  if (sorted) std::sort(ids.begin(), ids.end());
  return ids;
}

Integers RandomIndex(Random& random, const Example& example) {
  const int64_t groups = example.groups, rows = example.rows;
  const bool sorted = random.OneIn(3);
  Integers index;
  for (int64_t at = 0; at < example.batch && example.grouping != Grouping::kWhole; ++at) {
    Integers part = example.grouping == Grouping::kRanges ? RandomRanges(random, groups, rows)
                    : example.grouping == Grouping::kIds  ? RandomIds(random, groups, rows, sorted)
                                                          : RandomSplits(random, groups, rows);
    if (example.grouping == Grouping::kLengths) {
      for (int64_t group = 0; group < groups; ++group) part[group] = part[group + 1] - part[group];
      part.pop_back();
    }
    index.insert(index.end(), part.begin(), part.end());
  }
  return index;
}

Number RandomInteger(Random& random, DType dtype, bool is_small) {
  const uint64_t bits = is_small ? random.Between(-2, 2) : random.Bits();
  return Wrap(dtype, bits | (random.OneIn(50) ? 0 : 1));
}

// Few factors are not ±1, so that no product leaves float16. Row 0 may be gathered many times.
Number RandomFactor(Random& random, const Example& example, int64_t row) {
  const bool may_repeat = example.gather && (row == 0 || example.table_rows < example.rows / 2);
  if (!may_repeat && random.OneIn(example.rows / 4 + 2)) {
    return random.Of<Number>({0, 0.5, 0.75, 1.5, -1.25, 2});
  }
  return random.OneIn(2) ? 1 : -1;
}

void FillData(Random& random, Example& example, const std::vector<Reduction>& reductions) {
  const auto has = [&](Reduction reduction) {
    return std::count(reductions.begin(), reductions.end(), reduction) > 0;
  };
  const bool is_small = random.OneIn(2), is_finite = example.weights || !random.OneIn(4);
  const bool takes_infinity =
      reductions.size() == 1 && (has(Reduction::kMin) || has(Reduction::kMax) ||
                                 has(Reduction::kArgMax) || has(Reduction::kLogSumExp));
  const int64_t rarity = random.Of<int64_t>({2, example.rows + 2});
  example.x.resize(example.rows_of_x() * example.width);
  for (size_t at = 0; at < example.x.size(); ++at) {
    Number& value = example.x[at];
    if (!IsFloat(example.dtype)) {
      value = RandomInteger(random, example.dtype, is_small);
    } else if (!is_finite && random.OneIn(rarity)) {
      value = takes_infinity && !random.OneIn(8) ? -INFINITY : NAN;
    } else if (has(Reduction::kProd)) {
      value = RandomFactor(random, example, at / example.width);
    } else {
      value = is_small ? random.Between(-2, 2) : random.Float(example.dtype);
    }
  }
  if (!example.weights) return;
  for (Number& weight : *example.weights) {
    // Weights of one sign keep a mean's divisor well away from 0, unless it is exactly 0.
    weight = std::abs(random.Float(example.dtype));
    if (random.OneIn(rarity)) weight = has(Reduction::kAttention) ? -INFINITY : 0;
  }
}

void PoisonUnusedRows(Random& random, Example& example) {
  std::vector<bool> is_held(example.positions());
  for (const Integers& members : Members(example)) {
    for (const int64_t position : members) is_held[position] = true;
  }
  for (int64_t position = 0; position < example.positions(); ++position) {
    if (is_held[position]) continue;
    if (example.weights) {
      std::fill_n(example.weights->begin() + position * example.heads, example.heads, NAN);
    }
    if (example.gather) {
      (*example.gather)[position] = random.Of<int64_t>({-1, 0, example.table_rows});
    } else if (IsFloat(example.dtype)) {
      std::fill_n(example.x.begin() + position * example.width, example.width, NAN);
    }
  }
}

}  // namespace

Number Random::Float(DType dtype) {
  const int bits = SizeOf(dtype) == 2 ? 5 : 20;
  return std::ldexp(static_cast<Number>(Between(-(4 << bits), 4 << bits)), -bits);
}

std::string Example::Describe() const {
  std::ostringstream text;
  text << "dtype " << static_cast<int>(dtype) << ", " << groups << " groups by "
       << kGroupingNames[static_cast<int>(grouping)] << " of "
       << ToString({batch, outer, rows, width}) << (mask ? ", mask" : "")
       << (weights ? ", weights for " + std::to_string(heads) + " heads" : "")
       << (gather ? ", gather" : "") << ", gradients " << kWantedNames[static_cast<int>(wanted)];
  return text.str();
}

Example RandomExample(Random& random, DType dtype, Grouping grouping,
                      const std::vector<Reduction>& reductions, bool weighted) {
  Example example;
  example.dtype = dtype;
  example.grouping = grouping;
  // Long enough, now and then, for several levels of nodes.
  example.rows = random.Between(0, random.Of<int64_t>({3, 40, 40, 300, 700, 3000}));
  const bool is_long = example.rows > 300;
  example.width = is_long ? random.Of({1, 2, 4, 8}) : random.Of({1, 1, 3, 4, 8, 16, 33, 40});
  if (!is_long && random.OneIn(2)) {
    example.batch = random.Between(1, 3);
    example.outer = random.Between(1, 2);
  }
  if (grouping != Grouping::kWhole) {
    example.groups = random.Between(0, random.Of<int64_t>({4, 12, 150}));
  }
  if (random.OneIn(40)) *random.Of({&example.batch, &example.outer, &example.width}) = 0;
  example.index = RandomIndex(random, example);
  example.empty = random.Of({0, 7});
  example.has_64_bit_indices = random.OneIn(2);
  example.is_misaligned = random.OneIn(8);
  if (random.OneIn(3)) {
    const int64_t rarity = random.Of({2, 10});
    for (Number& keeps : example.mask.emplace(example.positions())) keeps = !random.OneIn(rarity);
  }
  if (random.OneIn(3)) {
    example.table_rows = random.Between(1, random.Of<int64_t>({3, 2 * example.rows + 1}));
    for (int64_t& row : example.gather.emplace(example.positions())) {
      row = random.OneIn(3) ? 0 : random.Between(0, example.table_rows - 1);
    }
  }
  if (weighted) {
    example.heads = std::gcd(
        example.width, random.Of<int64_t>({1, 2, 6, 20, std::max<int64_t>(example.width, 1)}));
    example.weights.emplace(example.positions() * example.heads);
  }
  FillData(random, example, reductions);
  PoisonUnusedRows(random, example);
  return example;
}

void AddJunkIndices(Random& random, Example& example) {
  const int64_t huge = example.has_64_bit_indices ? INT64_MAX : INT32_MAX;
  for (Integers* indices : {&example.index, example.gather ? &*example.gather : &example.index}) {
    const int64_t rarity = random.Of<int64_t>({2, int64_t(indices->size()) / 2 + 1});
    for (int64_t& index : *indices) {
      if (!random.OneIn(rarity)) continue;
      index = random.Of<int64_t>({-huge - 1, -1, random.Between(0, example.rows), example.groups,
                                  example.table_rows, example.rows, example.rows + 1, huge});
    }
  }
}

}  // namespace tps::testing
