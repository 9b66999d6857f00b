// How a job is cut into tiles, stages and bands, so that its scratch stays within the limit.

#ifndef TPS_CPU_TILING_H_
#define TPS_CPU_TILING_H_

#include "cc/cpu/strategy.h"

namespace tps::cpu {

// Of a row of states, in the monoids that the job folds and in those of its messages.
int64_t StateBytes(const Job& job);

// Whether the ranges allow kSliding or kTiles, and there is room for their states.
bool ShouldSlide(const Job& job, const Census& census);
bool ShouldTile(const Job& job, const Census& census);

struct Tiling {
  // How many of the workers that would pay should have a tile of their own, and so many bytes more.
  int Workers(int64_t paying, int64_t tiles, int64_t more_bytes = 0) const {
    return Greatest<int64_t>(std::min({paying, tiles, room / (worker_bytes + more_bytes)}), 1);
  }

  int64_t entries;        // of a tile or stage, forward
  int64_t ranges;         // of a tile, forward
  int64_t inbox_entries;  // of a tile, backward
  int64_t worker_bytes;   // for its tile
  int64_t room;           // for the tiles of all workers
};

// For kSliding, kTiles and kPyramid. kDirect has none.
Tiling ChooseTiling(const Job& job, const Census& census, Strategy strategy);

// How many columns to take at a time, so that scratch stays within its limit.
int64_t ChooseBandWidth(const Job& job, const Census& census, Strategy strategy);

}  // namespace tps::cpu

#endif  // TPS_CPU_TILING_H_
