// The limit: reads an input once and writes an output once, with next to no arithmetic. Both are
// counted in cache lines, and the output is already in memory.

#include <cstdint>
#include <thread>
#include <vector>

using Line = float __attribute__((vector_size(64)));

static void Stream(const Line* in, int64_t in_lines, Line* out, int64_t out_lines, int ahead) {
  constexpr int64_t kBlock = 16;
  const int64_t blocks = out_lines / kBlock;
  for (int64_t block = 0, at = 0; block < blocks; ++block) {
    Line sums[4] = {};
    for (const int64_t end = in_lines * (block + 1) / blocks; at + 4 <= end; at += 4) {
      for (int k = 0; k < 4; ++k) {
        if (ahead) __builtin_prefetch(in + at + k + ahead);
        sums[k] += in[at + k];
      }
    }
    for (int k = 0; k < kBlock; ++k) out[block * kBlock + k] = sums[k % 4];
  }
}

extern "C" void stream(const Line* in, int64_t in_lines, Line* out, int64_t out_lines, int threads,
                       int ahead) {
  const int64_t reads = in_lines / threads, writes = out_lines / threads;
  std::vector<std::thread> others;
  for (int at = 1; at < threads; ++at) {
    others.emplace_back(Stream, in + at * reads, reads, out + at * writes, writes, ahead);
  }
  Stream(in, reads, out, writes, ahead);
  for (std::thread& thread : others) thread.join();
}
