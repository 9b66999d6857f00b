// Every threshold of the CPU's choices. Tests change them to force each strategy on small inputs.

#ifndef TPS_CPU_TUNING_H_
#define TPS_CPU_TUNING_H_

#include <cstdint>

namespace tps::cpu {

struct Tuning {
  // Waking a thread takes about as long as reading this many elements.
  int64_t elements_per_worker = 128 << 10;
  // The rows of one bundle of groups, which further reductions and the backward step find in L1.
  int64_t bundle_elements = 8 << 10;
  // Longer groups are cut into pieces, which fit L2 and which threads can share.
  int64_t piece_elements = 64 << 10;
  // Overlapping ranges are read directly up to this many rows on average, some passes over the
  // data aside. If negative, none are.
  int64_t direct_rows_per_range = 6;
  // Unsorted ids are added straight into their groups, with no sort, up to this width and if the
  // tally fits.
  int64_t widest_scatter = 8;
  // An input of this size would not stay in the caches.
  int64_t streamed_bytes = 32 << 20;
  // An output shares them with an input. From this size on it is written past them, which saves
  // more than the op that reads it then loses.
  int64_t streamed_output_bytes = 14 << 20;
  // Narrow groups share a vector up to this many rows for each two of them, on average.
  int64_t tiny_rows_per_pair = 7;
  // Arrays of indices take 64 bits each once they may hold more than this.
  int64_t greatest_32_bit_index = INT32_MAX;
  // From so many entries for each range, the entries between two bounds are folded first.
  int64_t coarse_entries_per_range = 8;
  // The states of a tile, which stay in L2.
  int64_t tile_bytes = 256 << 10;
  // A tile has at least so many times the entries that it shares with the next.
  int64_t tile_reaches = 4;
  // Where ranges lie is known for chunks of so many.
  int64_t ranges_per_chunk = 64;
  // Wider rows are scattered too if their groups' states take at most this.
  int64_t scattered_bytes = 2 << 20;
  // Groups whose rows fit a vector are one run of entries up to this many each, on average,
  // or half as many if vectors can run along their rows.
  int64_t flat_rows_per_group = 9;
  // The results of one bundle. The next one's reads then overlap with these writes.
  int64_t bundle_results = 1024;
  // The kernels for heads may take one head too, from this width and so many rows a group on.
  int64_t narrowest_single_head = 16;
  int64_t rows_of_single_head = 16;
  // Up to this size, the weights of a row are put in the entries' order by a pass of their own.
  // Each line of them is read several times, and among the rows it would not stay in the cache.
  int64_t picked_weight_bytes = 32;
  // Attention's gradient subtracts whole dot products up to this width. Longer ones may be too
  // large beside their differences.
  int64_t widest_attending_head = 128;
  // For narrower rows of a gradient, the copy through a buffer costs more than streaming saves.
  int64_t narrowest_buffered_bytes = 256;
  // Under XLA, a call that sorts a graph's edges for all others costs as much as sorting so many.
  int64_t most_edges_sorted_by_each = 4096;
  // After a sort of more edges than this, looking up their values misses the caches.
  int64_t most_values_looked_up = 1 << 20;

  // For order statistics, sliding ranges are each sorted up to this many rows on average, some
  // sorts of all entries aside. If negative, no ranges that overlap are.
  int64_t sorted_rows_per_range = 12;
  // The keys of short groups are made for so many entries at once, which stay in L1.
  int64_t sorted_tile_entries = 2048;
  // Beyond so many moves of a cursor on average, a wavelet matrix finds a rank sooner.
  int64_t steps_per_sliding_rank = 32;
};

inline Tuning tuning;

// A worker takes its share in so many parts. More balance the load, but each moves a line of cache
// between cores, and folds its last bundle through a copy.
inline constexpr int64_t kFewestClaimsPerWorker = 4, kMostClaimsPerWorker = 64;

// With kChunk, these bound the roundings that a row passes through.
inline constexpr int64_t kMostRowsPerPiece = 1024;
inline constexpr int64_t kMostStatesPerPiece = 8;
// A piece has at least so many rows, and so many times the bytes of its states. A group of just
// over one piece keeps three states, which then take less than a tenth of its rows.
inline constexpr int64_t kFewestRowsPerPiece = 64, kPiecePerState = 40;

// Fewer narrow rows or groups than this do not repay the shuffles of sharing a vector.
inline constexpr int64_t kFewestGroupsPerVector = 4;
// With fewer of them in a vector, groups must have so many rows on average.
inline constexpr int64_t kFewestRowsAlong = 3;
// With just so many, a pair of tiny groups may have this many rows less.
inline constexpr int64_t kTinyRowsLess = 2;

// Rows that are read once need not stay in L1, so a bundle takes so many times more of them.
inline constexpr int64_t kBundlesInOnePass = 16;
// Their bounds then take a quarter of L1.
inline constexpr int64_t kMostGroupsPerBundle = 1024;
// What a group costs beyond its elements, in elements.
inline constexpr int64_t kGroupCost = 32;

// What folding intervals costs, and what a pyramid costs, in passes over the data.
inline constexpr int64_t kPassesOfCoarse = 2, kPassesOfPyramid = 4;
// With fewer tiles, threads would have little to share.
inline constexpr int64_t kFewestTiles = 4;
// Rows of one vector may slide with so many times the scratch, as a pyramid would take more.
inline constexpr int64_t kScratchOfNarrowSlide = 2;
// Any call may take so much scratch for each row and group.
inline constexpr int64_t kIndexBytes = 32;
// Pyramids aim at this many times the input and output, and are free up to a size.
inline constexpr int64_t kScratchPerData = 2, kFreeScratchTiles = 16;
// With the states that ranges keep, scratch beyond so many times that calls for bands.
inline constexpr int64_t kMostScratchPerAim = 2;
// Ranges that lie anywhere are each tried on every stage or tile, so there are at most so many.
inline constexpr int64_t kMostStages = 16;
// Beyond this many times L2, a sliding window is read a column at a time too slowly.
inline constexpr int64_t kMostSlidingTiles = 4;
// Up to this width, messages are added to a pyramid one scalar at a time.
inline constexpr int64_t kWidestScalars = 4;

// A fold that reads so many times streamed_bytes pushes most of its own results out of the caches.
inline constexpr int64_t kInputsThatEvict = 2;
// Unless rows fill so many thirds of their vectors, joining them costs more than streaming saves.
inline constexpr int64_t kThirdsOfJoinedVectors = 2;
// A wider row would not wait in L2 to be streamed.
inline constexpr int64_t kMostBufferedRowBytes = 256 << 10;

// Unmasked or sorted rows are copied together up to this size, so that vectors can run along them.
inline constexpr int64_t kMostCopiedRowBytes = 16;

// A scatter has a copy of the groups for each shard, which must pay for filling and merging it.
inline constexpr int64_t kMostShards = 16, kRowsPerShardedState = 20;
// Narrow rows are scattered while the tally takes no more than their indices may, or than this.
inline constexpr int64_t kFreeTallyBytes = 2 << 20;
// Up to this size, fetching a group's one number early costs more than waiting for it.
inline constexpr int64_t kCachedBytesByGroup = 2 << 20;
// A sum in float64 of more vectors a row costs more than a sort, while the rows are in the caches.
inline constexpr int64_t kMostWidenedVectors = 4;
// Up to this width, counting the ids costs more than a tally in float32 saves. Few groupings have
// their longest group within fewer times the average than this.
inline constexpr int64_t kWidestUncountedTally = 8, kLongestPerAverage = 2;
// A float32 counts ties up to this many.
inline constexpr int64_t kMostRowsPerShard = 1 << 24;
inline constexpr int64_t kIdsPerBundle = 256;
// Up to such a field of a message, and so many fields, rows take them by their ids. In the order of
// their groups they would fill no vector, and threads would write to the same lines.
inline constexpr int64_t kMostBytesSentByIds = 32, kMostFieldsSentByIds = 3;
// So many ids tell whether they are worth trying as sorted.
inline constexpr int64_t kIdSamples = 64;
// With a cursor for each of so many keys, one pass of a sort beats several.
inline constexpr int64_t kMostKeysAtOnce = 1 << 15;
// Else it first makes buckets by so many bits, as the lines that it writes then stay in L1.
inline constexpr int kBucketBits = 8;
// Within a bucket, a pass has about a cursor for each item, within these limits.
inline constexpr int kFewestDigitBits = 4, kMostDigitBits = 10;
// A sort has a histogram for each shard, which pays for so many keys for each item.
inline constexpr int64_t kKeysPerItem = 2;
// Up to so many events are sorted by insertion.
inline constexpr int64_t kMostInsertedEvents = 24;

// Windows of up to so many rows are one block, which saves a pass for the middles but takes L2.
inline constexpr int64_t kMostRowsPerBlock = 1536;
// A lane takes about so many rows at a time. With kSlack more, lanes do not meet in a set of L1.
inline constexpr int64_t kRowsPerRun = 256;

// What sliding through ranks costs, in sorts of the entries, and a wavelet matrix, in slides.
inline constexpr int64_t kSortsOfSlide = 3, kSlidesOfWavelet = 4;
// Longer tiles sort fewer entries twice, but leave a window's ranks further apart.
inline constexpr int64_t kWindowsPerSortedTile = 4, kSmallerSlidingTile = 8;
// So many groups have their entries found before any value is read, which keeps both loops short.
inline constexpr int64_t kGroupsPerPick = 128;
// A quantile's ranks are remembered for so many sizes of groups.
inline constexpr int64_t kKnownCounts = 256;
// What an entry or a group of an order statistic costs, in elements.
inline constexpr int64_t kElementsPerSorted = 16;
// The digits of a sort by value, for fewer entries than the larger has counters and for more.
inline constexpr int kFewestKeyDigitBits = 8, kMostKeyDigitBits = 11;

// Up to so many rows of a table for each that is read, its gradient folds the others as empty
// groups.
inline constexpr int64_t kMostRowsPerReadRow = 2;

// With fewer parts, the arithmetic of the others costs more than a second pass through L1.
inline constexpr int kFewestFusedParts = 3;
// From this much memory on, an op asks how much there is.
inline constexpr int64_t kBytesWorthAsking = 256 << 20;
// It then leaves so many addresses to the rest of the process.
inline constexpr int64_t kBytesHeldBack = 64 << 20;

}  // namespace tps::cpu

#endif  // TPS_CPU_TUNING_H_
