#ifndef TPS_CPU_GATHER_GRADIENT_H_
#define TPS_CPU_GATHER_GRADIENT_H_

#include "cc/core/problem.h"
#include "cc/cpu/fold.h"
#include "cc/cpu/sequence.h"

namespace tps::cpu {

// Writes the gradient of a gathered x: for each of its rows, the sum over the entries that read it.
// An entry's gradient is terms[term_of[entry]], or terms[entry] without term_of.
void SumByRow(const Problem& problem, const Sequence& sequence, const Store& terms, Indices term_of,
              const Gradients& gradients, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_GATHER_GRADIENT_H_
