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
  // Ranges go through the table once they hold more rows than this on average, four passes
  // over the data aside. If negative, all ranges that are out of order do.
  int64_t direct_rows_per_range = 6;
  // Unsorted ids are added straight into their groups, with no sort, up to this width.
  int64_t widest_scatter = 8;
  // An output of this size would not stay in the caches, so it is written past them.
  int64_t streamed_bytes = 32 << 20;
};

inline Tuning tuning;

inline bool ShouldStream(const void* data, int64_t rows, int64_t row_bytes) {
  const bool is_whole_lines = (reinterpret_cast<uintptr_t>(data) | row_bytes) % 64 == 0;
  return is_whole_lines && rows * row_bytes >= tuning.streamed_bytes;
}

}  // namespace tps::cpu

#endif  // TPS_CPU_TUNING_H_
