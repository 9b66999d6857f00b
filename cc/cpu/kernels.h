// The border between the drivers, which are compiled once, and the vector kernels in kernels/,
// which are compiled once per instruction set. A kernel runs on one thread and trusts its input.

#ifndef TPS_CPU_KERNELS_H_
#define TPS_CPU_KERNELS_H_

#include <cstdint>

#include "cc/core/dtype.h"
#include "cc/core/indices.h"
#include "cc/core/reductions.h"
#include "cc/core/row_update.h"
#include "cc/cpu/pyramid.h"

namespace tps::cpu {

// The most lanes of any vector. Kernels may read and write this many elements past a plane's last
// state, which spares them a masked tail.
inline constexpr int64_t kSlack = 16;

// A kernel adds at most this many terms in a row before it starts a new partial sum. With the
// limits on pieces in tuning.h, a row passes through fewer than 160 float32 roundings of 2^-24,
// which keeps a sum of any length within 1e-5 of the sum of magnitudes.
inline constexpr int64_t kChunk = 64;

// Within those roundings, it leaves room for those of merging the shards.
inline constexpr int64_t kLongestShortTally = 2 * kChunk;

// A slot of a pyramid that has taken kChunk messages moves to a spare, which takes so many.
inline constexpr int64_t kMessagesPerSpare = 16;

// Each spare has taken a full slot, and one in kMessagesPerSpare another spare.
TPS_INLINE int64_t SparesFor(int64_t messages) {
  return messages / (kChunk - kChunk / kMessagesPerSpare) + 1;
}

// Of a fold along narrow rows. It is a power of two, or 0.
TPS_INLINE int64_t RowsPerVector(int64_t lanes, int64_t width) {
  return lanes >> (63 - __builtin_clzll(2 * width - 1));
}

// Group g is the entries [starts[g], ends[g]) of a source.
struct Bounds {
  TPS_INLINE bool is_consecutive() const { return starts && ends == starts + 1; }
  TPS_INLINE Bounds Part(int64_t first, int64_t size) const {
    return starts ? Bounds{starts + first, ends + first, size} : Bounds{nullptr, nullptr, size};
  }

  const int64_t* starts = nullptr;
  const int64_t* ends = nullptr;
  int64_t count = 0;
};

// Monoid states: for each field a plane of [states, width] accumulators.
struct States {
  void* data = nullptr;
  int64_t plane = 0;  // in elements
};

// A sequence of entries, each a row of data or a state.
struct Source {
  const void* data = nullptr;
  int64_t size = 0;  // elements of data; for states, of one plane
  int64_t width = 0;
  bool holds_states = false;
  Indices lookup = {};            // the row of each entry, unless that is its own number
  int64_t entries = 0;            // of lookup
  const void* weights = nullptr;  // one accumulator per entry
  DType dtype = DType::kFloat32;  // of rows
  bool streams = false;           // the rows come from main memory, for a single fold
  // Only the kernels for heads read these. Their weights are [weight_rows, heads].
  int64_t heads = 1, weight_rows = 0;
  Indices weight_lookup = {};  // the weights' row for each entry, unless that is its own number
  // If set, [rows of data, heads]: the weights are logits, and an entry weighs exp(logit - level).
  const void* levels = nullptr;
};

// Where the gradients of entries go.
struct Sink {
  void* data = nullptr;             // or none, if only the weights' are wanted
  bool holds_accumulators = false;  // rather than the data's own type
  bool adds = false;                // only to accumulators
  Indices lookup = {};              // the row of each entry, unless that is its own number
  void* weights = nullptr;          // one accumulator per entry, always added to
  bool streams = false;             // past the caches; rows must be whole cache lines
  int64_t first_element = 0;        // the one at `data`
  const uint64_t* kept = nullptr;   // if set, the drivers zero the rows that are not in this set
  bool is_large = false;            // the drivers may find a way to stream other rows too
  bool joins = false;  // one such way, for rows in order with no weights: see RowStream
};

inline constexpr int64_t kAnyLength = INT64_MAX;

// What the lanes of a vector run across. With kEntries it is the columns too, but short groups
// are one run of entries.
enum class Across { kColumns, kRows, kGroups, kEntries };

// Which message reaches which entries.
struct Deliveries {
  Bounds runs;  // without starts, run r is the one entry first_entry + r
  int64_t first_entry;
  const int64_t* message;  // of each run, unless that is its own number
  int64_t longest;         // longer runs are left out
  // kGroups and kEntries need consecutive runs, of which none is left out.
  Across across = Across::kColumns;
};

// Writes each group's state. Groups of more than `longest` entries get any state.
// `out` has room for one more state.
using FoldKernel = void (*)(const Source&, Bounds, int64_t longest, States out);

// Writes each group's result, and nothing else, for rows of at least a vector. `spare` has room for
// two states. It never streams 16-bit results, whose rounding takes longer than memory does.
using FinishingKernel = void (*)(const Source&, Bounds, States spare, void* results, bool streams);

using DeliveryKernel = void (*)(const Source&, const Deliveries&, States messages, const Sink&);

// Where sliding ranges were last cut. Each kernel has its own order for the states about it.
struct SlidingCut {
  int64_t entry = 0, suffixes = 0;
};

using SlideKernel = void (*)(const Source&, Bounds, int64_t count, SlidingCut&, States scratch,
                             States out);

inline constexpr int kShortVectorBytes = 16;

// Writes the suffixes and prefixes of some blocks of a pyramid, and nothing else.
using ScanKernel = void (*)(const Source&, const Pyramid&, Span blocks, States slots);

struct MonoidKernels {
  int fields = 0;
  int element_bytes = 0;
  int lanes = 0;
  bool reads_rows = true;
  bool reads_row_scalars = false;  // a weight or a position
  FoldKernel rows = nullptr;
  // Vectors along the rows, for half a vector of columns at most and no lookup. With row scalars
  // the width must be 1.
  FoldKernel narrow_rows = nullptr;
  // Vectors across consecutive groups, for half a vector of columns at most and no lookup.
  FoldKernel tiny_groups = nullptr;
  // For consecutive groups of a few rows.
  FoldKernel short_groups = nullptr;
  FoldKernel states = nullptr;
  ScanKernel scan_rows = nullptr, scan_states = nullptr;
  // The same for the slots of one level, from the level below.
  void (*raise)(const Pyramid&, int level, Span blocks, int64_t width, States slots) = nullptr;
  // Writes the state of what the pyramid has of each range, unless that lies within one block. Of
  // those it lists the numbers, and returns how many there are.
  int64_t (*join)(const Pyramid&, States slots, int64_t width, Bounds, States out,
                  int64_t* within_blocks) = nullptr;
  void (*merge)(States from, int64_t elements, States into) = nullptr;
  // Folds the first `count` of some sliding ranges, and prepares for those that follow. `scratch`
  // has a state for each entry of two ranges, and one more.
  SlideKernel slide = nullptr;
  SlideKernel slide_narrow = nullptr;  // for rows of states up to kShortVectorBytes
  SlideKernel slide_column = nullptr;  // for one column, whose entries count in 32 bits
};

// A pyramid of messages. Its spares follow its slots.
struct Inbox {
  Pyramid pyramid;
  int64_t width;
  States slots;
  uint8_t* counts;    // for each slot and spare
  int64_t* spare_of;  // likewise
  int64_t* owners;    // of each spare
  int64_t spares = 0;
};

// The rows of the upstream gradient that go with some ranges, if those after them are needed next.
struct UpstreamRows {
  const void* data = nullptr;
  int64_t row_bytes = 0;
};

struct DescentKernels {
  void (*clear)(Inbox&) = nullptr;
  // It fetches later upstream rows as it goes, as memory would else idle while it works.
  void (*receive)(Inbox&, Bounds, States messages, UpstreamRows) = nullptr;
  // Leaves all that reaches each entry in the entry's slot.
  void (*descend)(Inbox&) = nullptr;
};

inline constexpr int64_t kOwnersAhead = 32;

// The group of each of some rows, or -1. kOwnersAhead more follow, to fetch states ahead by.
struct Owners {
  const int64_t* groups;
  int64_t count;
};

// For rows by unsorted ids. The states are [groups, fields, width], and `first` is a row of x.
struct TallyKernels {
  int64_t column_bytes = 0;
  // It may write up to 64 bytes more.
  void (*clear)(void* states, int64_t groups, int64_t width) = nullptr;
  // Unless it `fetches`, it may leave it to the core to load the states early.
  void (*add)(const void* x, int64_t first, Owners, int64_t width, void* states,
              bool fetches) = nullptr;
  void (*merge)(const void* from, int64_t groups, int64_t width, void* into) = nullptr;
  // Returns whether some group looks as an empty one would.
  bool (*finish)(const void* states, const int64_t* counts, Span groups, int64_t width,
                 void* out) = nullptr;
  bool reads_count = false;
  // Turns the states into messages. One of zeros gives no gradient.
  void (*seed)(void* states, const void* upstream, Span groups, int64_t width) = nullptr;
  void (*gradient)(const void* x, int64_t first, Owners, int64_t width, const void* messages,
                   void* out) = nullptr;
};

// The arrays of a RowUpdate that a kernel needs.
struct Step {
  void* variables[RowUpdate::kMostVariables];
  int count;
  int64_t width;
  const void* settings;
};

// All that there is for one reduction of one dtype. What it does not need is null.
struct Kernels {
  MonoidKernels forward, summary, message;
  // If `forward` is a part of the monoid Statistics, that monoid and the part's first field.
  MonoidKernels fused;
  int fused_field = -1;
  MonoidKernels packed;  // of uint8: `forward` over uint32, with four columns in each
  DescentKernels descent, scalar_descent;
  TallyKernels tally, tally_backward;
  TallyKernels short_tally;  // it adds in float32, so only up to kLongestShortTally rows a group
  // Leaves groups with no rows unspecified.
  void (*finish)(States, Bounds, int64_t width, uint64_t empty, void* out, bool streams) = nullptr;
  FinishingKernel fold_and_finish = nullptr;  // forward.rows and that, in one
  void (*seed)(States summaries, Bounds, int64_t width, const void* upstream,
               States messages) = nullptr;
  // Whether `finish` and `seed` would only copy.
  bool finish_copies = false, seed_copies = false;
  DeliveryKernel deliver = nullptr;
  // Of logsumexp: with these in the place of the two above, a row gets its log_softmax.
  decltype(seed) seed_log_shares = nullptr;
  DeliveryKernel deliver_log_shares = nullptr;
  // With a weight for each head, in the place of `rows` and `deliver`. The fold of a sum without
  // weights reads them too, and keeps only the total. The delivery takes runs with starts, and a
  // plain sink whose weights, if any, are laid out as the source's and are overwritten.
  FoldKernel fold_heads = nullptr;
  DeliveryKernel deliver_heads = nullptr;
  // `checkpoints` has room for a vector, or a narrower row, for each kChunk entries of a group.
  void (*product_gradient)(const Source&, Bounds, const void* upstream, void* checkpoints,
                           const Sink&) = nullptr;
  // Of a plain sum: a step on `count` distinct rows, by their sums. `known` of `rows` may be read.
  void (*update)(const Step&, const int64_t* rows, int64_t count, int64_t known,
                 const void* sums) = nullptr;
  // Rounds accumulators to the data's type.
  void (*round)(const void* accumulators, int64_t count, void* out) = nullptr;
};

// Lengths are added up in blocks of so many, and the start of each block is kept.
inline constexpr int64_t kCheckpoint = 256;

inline constexpr int64_t kWordBits = 64;

struct Extremes {
  int64_t least, greatest;  // the greatest is at least 0
};

struct RangeOrder {
  TPS_INLINE void Add(const RangeOrder& other) {
    overlaps |= other.overlaps;
    retreats |= other.retreats;
    leaves_gap |= other.leaves_gap;
    furthest = Greatest(furthest, other.furthest);
  }

  // Each is negative if some range does so, beside the one before it.
  int64_t overlaps = 0, retreats = 0, leaves_gap = 0;
  int64_t furthest = 0;  // of the ends
};

struct RangeSurvey {
  RangeOrder order;
  int64_t total = 0, shortest = INT64_MAX, longest = 0;
};

// Each reads `count` numbers from `first` on.
struct IndexKernels {
  // Unless `totals` is null, it writes the total of each kCheckpoint numbers, which may wrap.
  Extremes (*survey)(Indices, int64_t first, int64_t count, int64_t* totals) = nullptr;
  // Writes count + 1 splits, from `start` on.
  void (*accumulate)(Indices, int64_t first, int64_t count, int64_t start, int64_t* out) = nullptr;
  void (*widen)(Indices, int64_t first, int64_t count, int64_t* out) = nullptr;
  // For a multiple of kSlack pairs of numbers, up to kCheckpoint, which have another pair before
  // them. It returns whether they are all ranges with rows within [0, rows), and then has written
  // and surveyed them, moved by `offset`.
  bool (*read_ranges)(Indices, int64_t first, int64_t count, int64_t rows, int64_t offset,
                      int64_t* starts, int64_t* ends, RangeSurvey&) = nullptr;
  // Writes each id plus `offset`, and -1 for one that is masked or not in [0, groups). Returns
  // whether all are below `groups`. `out` has room for kSlack more.
  bool (*read_ids)(Indices, int64_t first, int64_t count, int64_t groups, int64_t offset,
                   const bool* mask, int64_t* out) = nullptr;
  // For each id that the next one differs from, sets ends[id] to the row after it. Returns whether
  // the ids, and the one after them, ascend. Negative ids come last, and mark nothing.
  bool (*mark_ends)(Indices, int64_t first, int64_t count, int64_t groups, int64_t origin,
                    int64_t* ends) = nullptr;
  // Writes a bit for each bool, in whole words.
  void (*to_bits)(const bool*, int64_t count, uint64_t* words) = nullptr;
  // Copies the rows whose bits are set. A row has up to 16 bytes.
  void (*pack_rows)(const void* rows, const uint64_t* words, int64_t count, int64_t row_bytes,
                    void* out) = nullptr;
  // Writes the row of each owner, and `none` for -1. If it `streams`, rows must be whole words.
  void (*copy_rows)(const void* rows, const void* none, Owners, int64_t row_bytes, void* out,
                    bool streams) = nullptr;
  // Copies past the caches, at any alignment.
  void (*stream)(const void* from, int64_t bytes, void* to) = nullptr;
};

// Each file in kernels/ defines a function of one of these types, in its target's namespace.
using AddKernels = void(Reduction, DType, bool weighted, Kernels&);
using AddKernelsOfIndices = void(IndexKernels&);

// Of the target in use.
Kernels FindKernels(Reduction reduction, DType dtype, bool weighted);
const IndexKernels& FindIndexKernels();

}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_H_
