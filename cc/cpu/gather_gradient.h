#ifndef TPS_CPU_GATHER_GRADIENT_H_
#define TPS_CPU_GATHER_GRADIENT_H_

#include <vector>

#include "cc/cpu/senders.h"

namespace tps::cpu {

// What reaches the entries of a sequence.
struct EntryMessages {
  std::vector<Store> stores;      // for each sender
  Indices of_entry = {};          // the number of each entry's message, unless that is its own
  const void* weights = nullptr;  // of each entry, by which a linear reduction's message is scaled
};

// Writes the gradient of a gathered x. The entries that read one row have the same values, so their
// messages combine as those of overlapping groups do.
void SumByRow(const Problem& problem, const Sequence& sequence, const std::vector<Sender>& senders,
              const EntryMessages& messages, const Gradients& gradients, Host& host);

}  // namespace tps::cpu

#endif  // TPS_CPU_GATHER_GRADIENT_H_
