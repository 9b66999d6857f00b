#ifndef TPS_CPU_GATHER_GRADIENT_H_
#define TPS_CPU_GATHER_GRADIENT_H_

#include "cc/core/problem.h"
#include "cc/cpu/fold.h"
#include "cc/cpu/sequence.h"

namespace tps::cpu {

// Writes the gradient of a gathered x. The entries that read one row have the same values, so their
// messages combine as those of overlapping groups do. That of an entry is
// messages[message_of[entry]], or messages[entry] without message_of.
void SumByRow(const Problem& problem, const Sequence& sequence, const Kernels& kernels,
              const Store& messages, Indices message_of, const Gradients& gradients, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_GATHER_GRADIENT_H_
