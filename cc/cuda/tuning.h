// The numbers behind the launch shapes. They come from reasoning about the hardware, and have not
// been tuned on it.

#ifndef TPS_CUDA_TUNING_H_
#define TPS_CUDA_TUNING_H_

#include <cstdint>

namespace tps::cuda {

inline constexpr int kWarpBits = 5;
inline constexpr int kWarpThreads = 1 << kWarpBits;
inline constexpr int kBlockThreads = 256;

// Enough threads to fill the largest card. A kernel that may have nothing to do, or that ends in an
// atomic, gets no more than this.
inline constexpr int64_t kResidentThreads = 1024 * kBlockThreads;

// Two blocks for each of an H100's 132 multiprocessors. With fewer threads, a fold cuts finer.
inline constexpr int64_t kBusyThreads = 2 * 132 * kBlockThreads;

// The widest load that a thread can issue.
inline constexpr int kLoadBytes = 16;

// The rows that a thread loads before it uses the first. 64 bytes per thread hide the latency of
// device memory at half occupancy.
inline constexpr int kRowsInFlight = 4;

// The card has so many loads under way at once, so they cost less than a launch that spares them.
inline constexpr int64_t kFewLoads = kRowsInFlight * kBusyThreads;

// The fewest blocks of a fold that must fit on a multiprocessor. Left to choose, the compiler saves
// registers by loading 16-bit rows one after another.
inline constexpr int kFoldBlocksPerCore = 2;

// The same for the gradient of rows. Left to choose, the compiler spills to fit six.
inline constexpr int kDeliveryBlocksPerCore = 4;

// A thread's share of a leaf, the piece that long groups are cut into. At 64 rows the leaves add 3%
// to the traffic.
inline constexpr int kLeafRowBits = 6;

// Leaves grow with the root of the rows, so a lane starts a new partial sum after so many rounds of
// loads. Up to 2^28 rows in an example, no chain of float32 additions can then lose 1e-5.
inline constexpr int kRoundsPerPart = 32;

// A span with no more rows for each lane is not worth a launch for its leaves.
inline constexpr int64_t kShortRowsPerLane = 16;

// A group of 2^bits leaves has one for each lane of a warp.
inline constexpr int kGiantLeafBits = kWarpBits;

// The rows of a gradient that one thread writes, where there are threads to spare. They share the
// search for their group, which costs about as much as moving two of them.
inline constexpr int64_t kRowsPerDelivery = 8;

// The endpoints of ranges that a position looks through by itself. Eight of them leave half as many
// nodes as there are ranges.
inline constexpr int kEndpointBlockBits = 3;

// The children of a node above the leaves. A span's loose nodes on a level average one fewer, and
// all levels together add 1 / (kFanOut - 1) to the leaves. Eight keeps both small.
inline constexpr int kFanOutBits = 3;
inline constexpr int64_t kFanOut = int64_t{1} << kFanOutBits;

// A level with no more nodes for each slice is the last: another would save little.
inline constexpr int64_t kTopNodes = 64;

// A slice has at most 2^bits leaves for its ranges, so no lane of a branch has over 1,024.
inline constexpr int kMostLeafBits = 21;

}  // namespace tps::cuda

#endif  // TPS_CUDA_TUNING_H_
