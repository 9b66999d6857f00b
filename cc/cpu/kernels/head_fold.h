// Weighted sums of rows, with a weight for each head. Vectors run across the whole row, whatever
// the heads' width, and each lane picks the weight of its head.

#ifndef TPS_CPU_KERNELS_HEAD_FOLD_H_
#define TPS_CPU_KERNELS_HEAD_FOLD_H_

#include "cc/cpu/kernels/head_weights.h"

namespace tps::cpu {
namespace {

// Some vectors of a row, with their heads. The last of a row is moved back to end with it.
template <class V>
struct Panel {
  static constexpr int kMostVectors = 16;

  __attribute__((noinline)) Panel(const Source& source, Span numbers) : vectors(numbers.size()) {
    const int64_t width = source.width, head_width = width / source.heads;
    for (int k = 0; k < vectors; ++k) {
      columns[k] = Least((numbers.start + k) * kLanes<V>, Greatest<int64_t>(width - kLanes<V>, 0));
      const int64_t first = columns[k] / head_width;
      if (k == 0) heads.start = first;
      head_of[k] = first - heads.start;
      int64_t pick = 0, next = (first + 1) * head_width;
      for (int lane = 0; lane < kLanes<V>; ++lane) {
        if (columns[k] + lane == next && next < width) ++pick, next += head_width;
        picks[k][lane] = pick;
      }
      is_mixed |= pick > 0;
      heads.end = first + pick + 1;
    }
  }

  int vectors;
  Span heads;
  bool is_mixed = false;  // whether some vector has several heads
  int64_t columns[kMostVectors], head_of[kMostVectors];
  IntegersLike<V> picks[kMostVectors];
};

// The monoids' own folds of states take their uniform fields from one column, but heads differ.
template <class Monoid>
__attribute__((noinline)) void FoldPieces(const Source& pieces, Bounds groups, int64_t longest,
                                          States out) {
  for (int64_t group = 0; group < groups.count; ++group) {
    if (groups.ends[group] - groups.starts[group] > longest) continue;
    ForEachColumn<Monoid>(pieces.width, [&](int64_t column) __attribute__((always_inline)) {
      auto state = Monoid::Identity();
      for (int64_t piece = groups.starts[group]; piece < groups.ends[group]; ++piece) {
        const int64_t at = piece * pieces.width + column;
        state = Monoid::Combine(state, LoadState<Monoid>(pieces.data, pieces.size, at));
      }
      StoreState(state, out, group * pieces.width + column);
    });
  }
}

template <class T>
class HeadFold {
 public:
  // The monoid is Total, WeightedTotal or Attended. The source may hold its states.
  template <class Monoid, HeadForm kForm>
  static void Run(const Source& source, Bounds groups, int64_t longest, States out) {
    if (source.holds_states) return FoldPieces<Monoid>(source, groups, longest, out);
    EachPanel(kForm, source, groups, longest, out);
  }

 private:
  using Lane = Real<T>;
  using V = Vector<Lane>;

  static constexpr int kInRegisters = 8, kMostVectors = Panel<V>::kMostVectors;
  static constexpr int64_t kMostHeads = kMostVectors * kLanes<V>;
  static constexpr int64_t kPackedWeights = 16 * kMostHeads;

  static __attribute__((noinline)) void EachPanel(HeadForm form, const Source& source,
                                                  Bounds groups, int64_t longest, States out) {
    if (groups.count == 0) return;
    HeadFold fold(source, groups.ends[groups.count - 1]);
    const int64_t vectors = CeilDivide<int64_t>(source.width, kLanes<V>);
    const int64_t size = CeilDivide(vectors, CeilDivide<int64_t>(vectors, kMostVectors));
    for (int64_t first = 0; first < vectors; first += size) {
      fold.EachGroup(form, {source, {first, Least(first + size, vectors)}}, groups, longest, out);
    }
  }

  // From a number for each head, and a vector more, to one for each lane.
  template <bool kMixed>
  static TPS_INLINE V Expand(const Lane* of_heads, const IntegersLike<V>& picks) {
    return kMixed ? Permute(Load<V>(of_heads), picks) : Splat<V>(*of_heads);
  }

  TPS_INLINE HeadFold(const Source& source, int64_t end)
      : width_(source.width),
        x_(source.data, source.size),
        rows_(source.lookup, source.entries, source.width, end),
        weights_(source, end) {}

  TPS_INLINE void EachGroup(HeadForm form, const Panel<V>& panel, Bounds groups, int64_t longest,
                            States out) {
    const int64_t heads = panel.heads.size(), chunk = Least(kChunk, kPackedWeights / heads);
    const int tile = CeilDivide(panel.vectors, CeilDivide(panel.vectors, kInRegisters));
    const bool attends = form == HeadForm::kAttention;
    alignas(V) Lane weights[kPackedWeights + kLanes<V>], levels[kMostHeads + kLanes<V>],
        masses[kMostHeads + kLanes<V>];
    V totals[kMostVectors];
    for (int64_t group = 0; group < groups.count; ++group) {
      const Span entries = {groups.starts[group], groups.ends[group]};
      if (entries.size() > longest) continue;
      for (int64_t head = 0; attends && head < heads; head += kLanes<V>) {
        Store(Splat<V>(Limits<Lane>::kLowest), levels + head);
      }
      for (int64_t start = entries.start; attends && start < entries.end; start += kChunk) {
        weights_.Raise({start, Least(start + kChunk, entries.end)}, panel.heads, levels);
      }
      int64_t start = entries.start;
      do {
        const Span part = {start, Least(start + chunk, entries.end)};
        const bool adds = start > entries.start;
        weights_.Pack(part, panel.heads, attends ? levels : nullptr, weights);
        for (int first = 0; first < panel.vectors; first += tile) {
          const int count = Least(tile, panel.vectors - first);
          panel.is_mixed ? AddTile<true>(panel, first, count, part, weights, adds, totals)
                         : AddTile<false>(panel, first, count, part, weights, adds, totals);
        }
        for (int64_t head = 0; form != HeadForm::kTotal && head < heads; head += kLanes<V>) {
          V mass = {};
          for (int64_t at = 0; at < part.size(); ++at) mass += Load<V>(weights + at * heads + head);
          Store(adds ? Load<V>(masses + head) + mass : mass, masses + head);
        }
      } while ((start += chunk) < entries.end);
      for (int k = 0; k < panel.vectors; ++k) {
        const int64_t at = group * width_ + panel.columns[k];
        if (form == HeadForm::kTotal) {
          StoreState(Fields<V, 1>{totals[k]}, out, at);
          continue;
        }
        const V mass = Expand<true>(masses + panel.head_of[k], panel.picks[k]);
        if (attends) {
          StoreState(Fields<V, 3>{Expand<true>(levels + panel.head_of[k], panel.picks[k]), mass,
                                  totals[k]},
                     out, at);
        } else {
          StoreState(Fields<V, 2>{totals[k], mass}, out, at);
        }
      }
    }
  }

  // Of `count` vectors from `first` on. The branches on that go the same way for every row.
  template <bool kMixed>
  __attribute__((noinline)) void AddTile(const Panel<V>& panel, int first, int count,
                                         const Span& entries, const Lane* weights, bool adds,
                                         V* totals) {
    const int last = first + count - 1;
    const int64_t* rows = rows_.Of(entries);
    const int64_t* later_weights = weights_.places.Of(entries) + Places::kAhead;
    const Lane* all_weights = weights_.all.data + panel.heads.start + panel.head_of[first];
    const int64_t heads = panel.heads.size(), last_column = panel.columns[last];
    const int64_t weight_bytes = (panel.head_of[last] - panel.head_of[first]) * sizeof(Lane);
    const Bounded<V, T> x = x_;
    const T* data = x.data + panel.columns[first];
    const int64_t *head_of = panel.head_of + first, last_head = panel.head_of[last];
    const IntegersLike<V>*picks = panel.picks + first, last_picks = panel.picks[last];
    V sums[kInRegisters - 1] = {}, of_last = {};
    for (int64_t at = 0; at < entries.size(); ++at, weights += heads) {
      const T *row = data + rows[at], *later = data + rows[at + kEntriesAhead];
      Prefetch<false>(all_weights + later_weights[at], 0);
      for (int64_t bytes = kCacheLine; kMixed && bytes <= weight_bytes; bytes += kCacheLine) {
        Prefetch<false>(all_weights + later_weights[at], bytes);
      }
      Prefetch<false>(x.data + rows[at + kEntriesAhead] + last_column, (kLanes<V> - 1) * sizeof(T));
      of_last += Expand<kMixed>(weights + last_head, last_picks) * x.At(rows[at] + last_column);
#pragma GCC unroll 8
      for (int k = 0; k < kInRegisters - 1; ++k) {
        if (k >= count - 1) break;
        if (k * kLanes<V> * sizeof(T) % kCacheLine == 0) Prefetch<false>(later + k * kLanes<V>, 0);
        sums[k] += Expand<kMixed>(weights + head_of[k], picks[k]) * Load<V>(row + k * kLanes<V>);
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < kInRegisters - 1; ++k) {
      if (k >= count - 1) break;
      totals[first + k] = adds ? totals[first + k] + sums[k] : sums[k];
    }
    totals[last] = adds ? totals[last] + of_last : of_last;
  }

  int64_t width_;
  Bounded<V, T> x_;
  Places rows_;
  HeadWeights<V> weights_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_FOLD_H_
