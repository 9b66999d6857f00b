// The right answers, from textbook formulas in long double, one group at a time. It shares no
// arithmetic with cc/.

#ifndef TPS_TESTS_CUDA_ORACLE_H_
#define TPS_TESTS_CUDA_ORACLE_H_

#include <vector>

#include "tests/cuda/example.h"

namespace tps::testing {

// An exact value, and the size of the terms behind it, which rounding errors follow.
struct Truth {
  Number value = 0, scale = 0;
};
using Truths = std::vector<Truth>;

struct TrueGradients {
  Truths x, weights;
  Integers held_rows;  // of x, ascending
};

// The positions of each group's unmasked rows.
std::vector<Integers> Members(const Example& example);

Truths TruePool(const Example& example, Reduction reduction);
TrueGradients TrueSpread(const Example& example, const std::vector<Seed>& seeds);

// The integer of this dtype with these low bits.
Number Wrap(DType dtype, uint64_t bits);

}  // namespace tps::testing

#endif  // TPS_TESTS_CUDA_ORACLE_H_
