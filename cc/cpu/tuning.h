// Every threshold of the CPU drivers. Tests change them to force each algorithm on small inputs.

#ifndef TPS_CPU_TUNING_H_
#define TPS_CPU_TUNING_H_

#include <cstdint>

namespace tps::cpu {

struct Tuning {
  // Waking a thread takes about as long as reading this many elements.
  int64_t elements_per_worker = 128 << 10;
  // The rows of one batch of groups, which further reductions and the backward step find in L1.
  int64_t batch_elements = 8 << 10;
  // Longer groups are cut into pieces, which fit L2 and which threads can share.
  int64_t piece_elements = 64 << 10;
  // Ranges go through the tree once they hold more rows than this on average, the first two passes
  // over the data aside. If negative, all ranges that are out of order do.
  int64_t direct_rows_per_range = 16;
  // Unsorted ids are added straight into their groups, with no sort, up to this width.
  int64_t widest_scatter = 8;
};

inline Tuning tuning;

}  // namespace tps::cpu

#endif  // TPS_CPU_TUNING_H_
