#include "tests/cuda/oracle.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace tps::testing {
namespace {

using R = Reduction;

// One column of one group that has rows.
struct Column {
  Numbers x, weights;
};

// A result, and its derivatives by each row and each weight.
struct Answer {
  Truth result;
  Truths by_x, by_weight;
  bool is_empty = false;
};

Answer Blank(const Column& column) {
  return {{}, Truths(column.x.size()), Truths(column.x.size())};
}

Truth Exactly(Number value) { return {value, std::abs(value)}; }

Truth Dot(const Numbers& a, const Numbers& b) {
  Truth dot;
  for (size_t at = 0; at < a.size(); ++at) {
    dot.value += a[at] * b[at];
    dot.scale += std::abs(a[at] * b[at]);
  }
  return dot;
}

Number Total(const Numbers& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), Number{0});
}

Answer Linear(R reduction, const Column& column) {
  const Numbers& w = column.weights;
  const Number divisor = reduction == R::kSum    ? 1
                         : reduction == R::kMean ? Total(w)
                                                 : std::sqrt(Dot(w, w).value);
  Answer answer = Blank(column);
  if ((answer.is_empty = divisor == 0)) return answer;
  const Truth dot = Dot(w, column.x);
  answer.result = {dot.value / divisor, dot.scale / divisor};
  for (size_t at = 0; at < w.size(); ++at) {
    const Number slope = reduction == R::kSum ? 0 : reduction == R::kMean ? 1 : w[at] / divisor;
    answer.by_x[at] = Exactly(w[at] / divisor);
    answer.by_weight[at] = {(column.x[at] - answer.result.value * slope) / divisor,
                            (std::abs(column.x[at]) + answer.result.scale * slope) / divisor};
  }
  return answer;
}

Answer Product(const Column& column) {
  Answer answer = Blank(column);
  Number before = 1, after = 1;
  for (size_t at = 0; at < column.x.size(); before *= column.x[at++]) {
    answer.by_x[at].value = before;
  }
  for (size_t at = column.x.size(); at-- > 0; after *= column.x[at]) {
    answer.by_x[at] = Exactly(answer.by_x[at].value * after);
  }
  answer.result = Exactly(before);
  return answer;
}

// The first NaN, or else the first of the best.
size_t Winner(const Numbers& x, bool greatest) {
  const auto nan = std::find_if(x.begin(), x.end(), [](Number value) { return std::isnan(value); });
  if (nan != x.end()) return nan - x.begin();
  return (greatest ? std::max_element(x.begin(), x.end()) : std::min_element(x.begin(), x.end())) -
         x.begin();
}

Answer MinOrMax(const Column& column, bool greatest) {
  Answer answer = Blank(column);
  const Number best = answer.result.value = column.x[Winner(column.x, greatest)];
  const auto ties = [&](Number value) { return value == best || std::isnan(value); };
  const Number share = Number{1} / std::count_if(column.x.begin(), column.x.end(), ties);
  for (size_t at = 0; at < column.x.size(); ++at) {
    if (ties(column.x[at])) answer.by_x[at] = Exactly(share);
  }
  return answer;
}

Answer VarOrStd(const Column& column, bool root) {
  const Numbers& w = column.weights;
  const Number total = Total(w);
  Answer answer = Blank(column);
  if ((answer.is_empty = total == 0)) return answer;
  // About a row that has weight, so that equal rows have no variance at all.
  const Number pivot = column.x[std::max_element(w.begin(), w.end()) - w.begin()];
  Numbers centred = column.x, squares;
  for (Number& value : centred) value -= pivot;
  const Number mean = Dot(w, centred).value / total;
  for (Number& value : centred) squares.push_back(std::pow(value -= mean, 2));
  const Number variance = Dot(w, squares).value / total, deviation = std::sqrt(variance);
  answer.result = Exactly(root ? deviation : variance);
  const Number rate = !root ? 1 / total : deviation == 0 ? 0 : 1 / (2 * total * deviation);
  for (size_t at = 0; at < centred.size(); ++at) {
    const Number slope = 2 * rate * w[at];
    answer.by_x[at] = {slope * centred[at], slope * (std::abs(centred[at]) + deviation)};
    answer.by_weight[at] = {rate * (squares[at] - variance), rate * (squares[at] + variance)};
  }
  return answer;
}

// The examples' logits are small enough to take the exponential as it is.
Numbers Softmax(Numbers logits, Number& total) {
  for (Number& logit : logits) logit = std::exp(logit);
  total = Total(logits);
  for (Number& share : logits) share = total == 0 ? 0 : share / total;
  return logits;
}

Answer LogSumExp(const Column& column) {
  Number total;
  const Numbers shares = Softmax(column.x, total);
  Answer answer = Blank(column);
  answer.result = {std::log(total), 1 + std::abs(std::log(total))};
  std::transform(shares.begin(), shares.end(), answer.by_x.begin(), Exactly);
  return answer;
}

Answer Attend(const Column& column) {
  Number total;
  const Numbers shares = Softmax(column.weights, total);
  Answer answer = Blank(column);
  answer.is_empty = total == 0;
  answer.result = Dot(shares, column.x);
  for (size_t at = 0; at < shares.size(); ++at) {
    answer.by_x[at] = Exactly(shares[at]);
    answer.by_weight[at] = {shares[at] * (column.x[at] - answer.result.value),
                            shares[at] * (std::abs(column.x[at]) + answer.result.scale)};
  }
  return answer;
}

Answer Solve(R reduction, const Column& column) {
  if (reduction == R::kProd) return Product(column);
  if (reduction == R::kMin || reduction == R::kMax) return MinOrMax(column, reduction == R::kMax);
  if (reduction == R::kVar || reduction == R::kStd) return VarOrStd(column, reduction == R::kStd);
  if (reduction == R::kLogSumExp) return LogSumExp(column);
  if (reduction == R::kAttention) return Attend(column);
  if (reduction != R::kFirst && reduction != R::kLast) return Linear(reduction, column);
  Answer answer = Blank(column);
  const size_t at = reduction == R::kFirst ? 0 : column.x.size() - 1;
  answer.result.value = column.x[at];
  answer.by_x[at] = Exactly(1);
  return answer;
}

Number IntegerArithmetic(DType dtype, R reduction, const Numbers& x) {
  __int128 total = 0;
  uint64_t product = 1;
  for (const Number value : x) {
    total += static_cast<__int128>(value);
    product *= static_cast<uint64_t>(static_cast<__int128>(value));
  }
  if (reduction == R::kMean) total /= static_cast<__int128>(x.size());
  return Wrap(dtype, reduction == R::kProd ? product : static_cast<uint64_t>(total));
}

int64_t RowOfX(const Example& example, int64_t position) {
  return example.gather ? (*example.gather)[position] : position;
}

Column ColumnOf(const Example& example, const Integers& members, int64_t column) {
  Column values;
  for (const int64_t position : members) {
    values.x.push_back(example.x[RowOfX(example, position) * example.width + column]);
    values.weights.push_back(
        example.weights ? (*example.weights)[example.WeightOf(position, column)] : 1);
  }
  return values;
}

Truth TrueResult(const Example& example, R reduction, Integers members, int64_t at) {
  const auto is_missing = [&](int64_t position) {
    return example.missing.skipna &&
           std::isnan(example.x[RowOfX(example, position) * example.width + at]);
  };
  members.erase(std::remove_if(members.begin(), members.end(), is_missing), members.end());
  const Number count = members.size();
  const Number ddof = reduction == R::kVar || reduction == R::kStd ? example.missing.ddof : 0;
  if (count <= ddof || (reduction != R::kCount && count < example.missing.min_count)) {
    return {example.empty};
  }
  const Column column = ColumnOf(example, members, at);
  if (reduction == R::kCount) return {count};
  if (reduction == R::kArgMin || reduction == R::kArgMax) {
    return {static_cast<Number>(members[Winner(column.x, reduction == R::kArgMax)] % example.rows)};
  }
  const bool adds = reduction == R::kSum || reduction == R::kMean || reduction == R::kProd;
  if (adds && !IsFloat(example.dtype)) {
    return {IntegerArithmetic(example.dtype, reduction, column.x)};
  }
  const Answer answer = Solve(reduction, column);
  if (answer.is_empty) return {example.empty};
  const Number correction = std::pow(count / (count - ddof), reduction == R::kStd ? 0.5L : 1);
  return {answer.result.value * correction, answer.result.scale * correction};
}

void AddTo(Truth& total, Number upstream, Truth derivative) {
  total.value += upstream * derivative.value;
  total.scale += std::abs(upstream) * derivative.scale;
}

}  // namespace

Number Wrap(DType dtype, uint64_t bits) {
  return VisitDType(dtype, [&](auto tag) -> Number {
    using T = typename decltype(tag)::Type;
    return static_cast<std::conditional_t<kIsFloat<T>, uint64_t, T>>(bits);
  });
}

std::vector<Integers> Members(const Example& example) {
  const int64_t groups = example.groups, rows = example.rows;
  std::vector<Integers> members(example.batch * example.outer * groups);
  for (int64_t slice = 0; slice < example.batch * example.outer; ++slice) {
    const int64_t which = slice / example.outer;
    const auto add = [&](int64_t group, int64_t start, int64_t end) {
      for (int64_t position = slice * rows + start; position < slice * rows + end; ++position) {
        if (example.mask && !(*example.mask)[position]) continue;
        members[slice * groups + group].push_back(position);
      }
    };
    const Integers& index = example.index;
    for (int64_t row = 0; row < rows && example.grouping == Grouping::kIds; ++row) {
      if (const int64_t id = index[which * rows + row]; id >= 0) add(id, row, row + 1);
    }
    for (int64_t group = 0, at = which * groups, taken = 0; group < groups; ++group, ++at) {
      if (example.grouping == Grouping::kWhole) add(group, 0, rows);
      if (example.grouping == Grouping::kRanges) add(group, index[2 * at], index[2 * at + 1]);
      if (example.grouping == Grouping::kSplits)
        add(group, index[at + which], index[at + which + 1]);
      if (example.grouping == Grouping::kLengths) {
        add(group, taken, taken + index[at]);
        taken += index[at];
      }
    }
  }
  return members;
}

Truths TruePool(const Example& example, Reduction reduction) {
  Truths results;
  for (const Integers& members : Members(example)) {
    for (int64_t column = 0; column < example.width; ++column) {
      results.push_back(TrueResult(example, reduction, members, column));
    }
  }
  return results;
}

TrueGradients TrueSpread(const Example& example, const std::vector<Seed>& seeds) {
  const int64_t width = example.width;
  TrueGradients gradients = {Truths(example.rows_of_x() * width),
                             Truths(example.weights ? example.weights->size() : 0)};
  std::set<int64_t> held_rows;
  const std::vector<Integers> groups = Members(example);
  for (size_t group = 0; group < groups.size(); ++group) {
    const Integers& members = groups[group];
    for (const int64_t position : members) held_rows.insert(RowOfX(example, position));
    for (int64_t column = 0; column < width && !members.empty(); ++column) {
      for (const Seed& seed : seeds) {
        const Answer answer = Solve(seed.reduction, ColumnOf(example, members, column));
        if (answer.is_empty) continue;
        const Number upstream = seed.upstream ? (*seed.upstream)[group * width + column] : 1;
        for (size_t at = 0; at < members.size(); ++at) {
          const int64_t position = members[at];
          AddTo(gradients.x[RowOfX(example, position) * width + column], upstream, answer.by_x[at]);
          if (!example.weights) continue;
          AddTo(gradients.weights[example.WeightOf(position, column)], upstream,
                answer.by_weight[at]);
        }
      }
    }
  }
  if (example.wanted == Wanted::kX) gradients.weights.clear();
  if (example.wanted == Wanted::kWeights) gradients.x.clear();
  gradients.held_rows.assign(held_rows.begin(), held_rows.end());
  return gradients;
}

}  // namespace tps::testing
