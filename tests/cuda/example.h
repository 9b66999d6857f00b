// One call's operands, on the host. A long double holds every value of every dtype exactly.

#ifndef TPS_TESTS_CUDA_EXAMPLE_H_
#define TPS_TESTS_CUDA_EXAMPLE_H_

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "cc/core/problem.h"

namespace tps::testing {

using Number = long double;
using Numbers = std::vector<Number>;
using Integers = std::vector<int64_t>;

// The data is [batch, outer, rows, width], or a table of `table_rows` with a gather. Each head
// has its own weights, for an equal share of the columns.
struct Example {
  int64_t positions() const { return batch * outer * rows; }
  int64_t results() const { return batch * outer * groups * width; }
  int64_t rows_of_x() const { return gather ? table_rows : positions(); }
  int64_t WeightOf(int64_t position, int64_t column) const {
    return position * heads + column / (width / heads);
  }
  std::string Describe() const;

  DType dtype = DType::kFloat32;
  Grouping grouping = Grouping::kWhole;
  int64_t batch = 1, outer = 1, rows = 0, width = 1, heads = 1, groups = 1, table_rows = 0;
  Numbers x;
  Integers index;
  std::optional<Numbers> mask, weights;
  std::optional<Integers> gather;
  Number empty = 0;
  Missing missing;  // of a pool
  Wanted wanted = Wanted::kBoth;
  bool has_64_bit_indices = true;
  bool is_misaligned = false;  // the data starts one element past an aligned address
};

// A reduction and its upstream gradient. None stands for all ones.
struct Seed {
  Reduction reduction;
  std::optional<Numbers> upstream;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // From `least` to `greatest`, both included.
  int64_t Between(int64_t least, int64_t greatest) {
    return least + engine_() % (greatest - least + 1);
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }
  uint64_t Bits() { return engine_(); }

  template <class T>
  T Of(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }

  // A small number that the dtype holds exactly.
  Number Float(DType dtype);

 private:
  std::mt19937_64 engine_;
};

// Sizes, skew, overlap, order, mask, heads and gather all vary. Rows in no group hold NaN, and
// their gather indices are bad.
Example RandomExample(Random& random, DType dtype, Grouping grouping,
                      const std::vector<Reduction>& reductions, bool weighted);

// Overwrites some entries of the grouping and the gather, mostly with bad ones.
void AddJunkIndices(Random& random, Example& example);

}  // namespace tps::testing

#endif  // TPS_TESTS_CUDA_EXAMPLE_H_
