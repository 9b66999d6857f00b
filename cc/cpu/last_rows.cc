// Windows of a fixed number of rows. blocks.h has the way.

#include <cmath>
#include <functional>
#include <numeric>

#include "cc/cpu/blocks.h"
#include "cc/cpu/parallel.h"
#include "cc/cpu/rolling.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

void Cut(Blocks& blocks, int64_t series) {
  // A middle takes size / block combines for each block, so at most one for each row.
  const int64_t root = static_cast<int64_t>(std::sqrt(blocks.size)) / kRowsPerRun * kRowsPerRun;
  blocks.block = blocks.size <= kMostRowsPerBlock ? blocks.size : root + kRowsPerRun + kSlack;
  blocks.run = CeilDivide(Least(kRowsPerRun, blocks.rows), blocks.block) * blocks.block;
  blocks.runs_per_strand = CeilDivide(blocks.rows, blocks.run);
  blocks.runs = series * blocks.width * blocks.runs_per_strand;
}

void Slide(Blocks blocks, const BlockKernels& kernels, int64_t element_bytes, Host& host) {
  const int64_t vectors = CeilDivide<int64_t>(blocks.runs, kernels.lanes);
  const int workers = WorkersFor(host, 2.0 * kernels.fields * blocks.runs * blocks.run);
  const int64_t own_vectors = 2 * (blocks.run + kSlack) + kernels.fields * blocks.block;
  const int64_t own_bytes =
      CeilDivide<int64_t>(own_vectors * kernels.lanes * element_bytes, 64) * 64;
  char* scratch = host.New<char>(workers * own_bytes);
  const auto run = [&](BlockKernel kernel) {
    Share(host, workers, vectors, [&](int64_t at, int64_t end, int worker) {
      for (; at < end; ++at) kernel(blocks, at * kernels.lanes, scratch + worker * own_bytes);
    });
  };
  if (blocks.block < blocks.size) {
    const int64_t before = blocks.size / blocks.block, plane = before + vectors * kernels.lanes;
    for (States* states : {&blocks.totals, &blocks.tails}) {
      char* data = host.New<char>(kernels.fields * plane * element_bytes);
      *states = {data + before * element_bytes, plane};
    }
    run(kernels.summarize);
  }
  run(kernels.slide);
}

}  // namespace

void PoolLastRows(const LastRows& problem, void* result, Host& host) {
  const BlockKernels kernels = FindBlockKernels(problem.reduction, problem.x.element.storage);
  if (!kernels.slide) Fail("the last rows have no '", PropertiesOf(problem.reduction).name, "'");
  if (problem.x.bytes() == 0) return;
  PreferHugePages(result, problem.x.bytes());
  const auto axis = problem.x.shape.end() + problem.axis;
  const int64_t rows = *axis;
  const int64_t width =
      std::accumulate(axis + 1, problem.x.shape.end(), int64_t{1}, std::multiplies());
  const int64_t element_bytes = problem.x.element.bytes();
  const int64_t series = problem.x.bytes() / (rows * width * element_bytes);
  int64_t empty_rows = rows;
  if (const int64_t size = Least(problem.size, rows - problem.lag); size >= problem.min_count) {
    empty_rows = problem.lag + problem.min_count - 1;
    Blocks blocks = {};
    blocks.x = problem.x.data;
    blocks.result = Advance(result, problem.lag * width * element_bytes);
    blocks.rows = rows - problem.lag;
    blocks.width = width;
    blocks.pitch = rows * width;
    blocks.size = size;
    blocks.ddof = problem.ddof;
    Cut(blocks, series);
    Slide(blocks, kernels, element_bytes, host);
  }
  for (int64_t at = 0; at < series && empty_rows > 0; ++at) {
    FillRow(problem.empty, element_bytes, empty_rows * width,
            Advance(result, at * rows * width * element_bytes));
  }
}

}  // namespace tps::cpu
