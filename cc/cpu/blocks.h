// The border between last_rows.cc and its kernels.
//
// A strand is one column of one series, and is cut into blocks no longer than the window. The
// window of a row is then a suffix of the rows where its block's windows start, a middle that they
// all share, and a prefix of the block. A run is a few blocks in a row, and each lane takes one
// run.

#ifndef TPS_CPU_BLOCKS_H_
#define TPS_CPU_BLOCKS_H_

#include <cstdint>

#include "cc/cpu/kernels.h"

namespace tps::cpu {

struct Blocks {
  const void* x;
  void* result;         // that of the window which ends with the first row
  int64_t rows, width;  // of a series
  int64_t pitch;        // from one series to the next, in elements
  int64_t size, ddof;   // of a window
  int64_t block, run;   // in rows. If windows have a middle, a run is one block
  int64_t runs_per_strand, runs;
  // For the middles: the state of each block, and that of its last size % block rows. The
  // size / block states before the first of each may be read.
  States totals, tails;
};

// Each takes a vector of runs from `first` on. `scratch` has 2 * (run + kSlack) vectors, and then
// `block` vectors for each field.
using BlockKernel = void (*)(const Blocks&, int64_t first, void* scratch);

struct BlockKernels {
  int lanes = 0, fields = 0;
  BlockKernel summarize = nullptr;  // writes the totals and tails
  BlockKernel slide = nullptr;
};

// They are null for a reduction that has none.
using KernelsOfBlocks = BlockKernels(Reduction, DType);
KernelsOfBlocks FindBlockKernels;

}  // namespace tps::cpu

#endif  // TPS_CPU_BLOCKS_H_
