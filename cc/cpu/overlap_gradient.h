#ifndef TPS_CPU_OVERLAP_GRADIENT_H_
#define TPS_CPU_OVERLAP_GRADIENT_H_

#include "cc/cpu/senders.h"

namespace tps::cpu {

// Combines, for each entry or interval of a course, the messages of all the ranges that hold it.
// It passes on bundles of them, with each sender's messages as their states and no bounds but their
// count. A thread owns a tile of entries and takes the ranges in order, so there are no races.
void ForEachCombinedMessage(Host& host, const Sequence& sequence, const Course& course,
                            const std::vector<Sender>& senders, const Consumer& consume);

}  // namespace tps::cpu

#endif  // TPS_CPU_OVERLAP_GRADIENT_H_
