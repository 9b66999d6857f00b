// Weighted sums of rows, with a weight for each head. Vectors run across the row.

#ifndef TPS_CPU_KERNELS_HEAD_FOLD_H_
#define TPS_CPU_KERNELS_HEAD_FOLD_H_

#include "cc/cpu/kernels/head_weights.h"

namespace tps::cpu {
namespace {

// The vectors of a row that one pass over its entries keeps in registers.
//
// A head of a vector or more has vectors of its own, of which the last is moved back to end with
// it. Narrower heads share theirs, and there it is the last of the row that is moved back.
template <class V>
struct Panel {
  static constexpr int kMostVectors = 14, kMostMixed = 8;
  // Up to so many vectors each, several heads go together.
  static constexpr int kMostOfShortHead = 4;

  // Calls visit(panel) for those that make up a row.
  template <class Visitor>
  static TPS_INLINE void ForEach(const Source& source, Visitor visit) {
    const int64_t head_width = source.width / source.heads;
    const bool is_mixed = head_width < kLanes<V>;
    const int64_t run = is_mixed ? source.width : head_width;
    const int64_t each = CeilDivide<int64_t>(run, kLanes<V>);
    const bool are_short = !is_mixed && each <= kMostOfShortHead;
    const int64_t all = is_mixed ? each : each * source.heads;
    // A stretch is cut into panels of about equal size.
    const int64_t stretch = are_short ? all : each, unit = are_short ? each : 1;
    const int64_t most = (is_mixed ? kMostMixed : kMostVectors) / unit * unit;
    const int64_t size = CeilDivide(stretch / unit, CeilDivide(stretch, most)) * unit;
    for (int64_t start = 0; start < all; start += stretch) {
      for (int64_t first = start; first < start + stretch; first += size) {
        visit(Panel(source, run, {first, Least(first + size, start + stretch)},
                    is_mixed    ? kMixed
                    : are_short ? each
                                : kLong));
      }
    }
  }

  static constexpr int kMixed = -1, kLong = 0;

  int vectors;
  int kind;  // one of those two, or else the vectors of each head
  Span heads;
  int64_t columns[kMostVectors], head_of[kMostVectors];
  IntegersLike<V> picks[kMostVectors] = {};

 private:
  __attribute__((noinline)) Panel(const Source& source, int64_t run, Span numbers, int own_kind)
      : vectors(numbers.size()), kind(own_kind) {
    const int64_t width = source.width, head_width = width / source.heads;
    const int64_t each = CeilDivide<int64_t>(run, kLanes<V>),
                  last = Greatest<int64_t>(run - kLanes<V>, 0);
    int64_t runs = numbers.start / each, within = numbers.start % each;
    for (int k = 0; k < vectors; ++k) {
      columns[k] = runs * run + Least(within * kLanes<V>, last);
      const int64_t first = kind == kMixed ? columns[k] / head_width : runs;
      if (k == 0) heads.start = first;
      head_of[k] = first - heads.start;
      int64_t pick = 0, next = (first + 1) * head_width;
      for (int lane = 0; kind == kMixed && lane < kLanes<V>; ++lane) {
        if (columns[k] + lane == next && next < width) ++pick, next += head_width;
        picks[k][lane] = pick;
      }
      heads.end = first + pick + 1;
      if (++within == each) within = 0, ++runs;
    }
  }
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

  static constexpr int kMostVectors = Panel<V>::kMostVectors, kMostMixed = Panel<V>::kMostMixed;
  static constexpr int64_t kMostHeads = kMostVectors * kLanes<V>;
  static constexpr int64_t kPackedWeights = 16 * kMostHeads;
  static constexpr int64_t kLine = kCacheLine / sizeof(T);

  static __attribute__((noinline)) void EachPanel(HeadForm form, const Source& source,
                                                  Bounds groups, int64_t longest, States out) {
    if (groups.count == 0) return;
    HeadFold fold(source, groups.ends[groups.count - 1]);
    Panel<V>::ForEach(source, [&](const Panel<V>& panel) __attribute__((always_inline)) {
      fold.EachGroup(form, panel, groups, longest, out);
    });
  }

  // From a number for each head, and a vector more, to one for each lane of a panel's vector.
  static TPS_INLINE V Expand(const Lane* of_heads, const Panel<V>& panel, int k) {
    of_heads += panel.head_of[k];
    return panel.kind == Panel<V>::kMixed ? Permute(Load<V>(of_heads), panel.picks[k])
                                          : Splat<V>(*of_heads);
  }

  TPS_INLINE HeadFold(const Source& source, int64_t end)
      : width_(source.width),
        end_(end),
        ahead_(source.weight_lookup ? 0 : 4 * kChunk),
        x_(source.data, source.size),
        rows_(source.lookup, source.entries, source.width, end),
        weights_(source, end) {}

  TPS_INLINE void EachGroup(HeadForm form, const Panel<V>& panel, Bounds groups, int64_t longest,
                            States out) {
    const int64_t heads = panel.heads.size(), room = kPackedWeights / heads,
                  chunk = Least(kChunk, room);
    const bool attends = form == HeadForm::kAttention;
    alignas(V) Lane packed[kPackedWeights + kLanes<V>], levels[kMostHeads + kLanes<V>],
        masses[kMostHeads + kLanes<V>];
    const HeadLanes<V> lanes(heads);
    Span in_packed = {0, 0};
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
        // Weights that do not depend on their group are packed for several groups at once.
        if (attends || part.start < in_packed.start || part.end > in_packed.end) {
          in_packed = {start, attends
                                  ? part.end
                                  : Greatest(part.end, Least(start + Least(room, ahead_), end_))};
          for (int64_t at = start; at < in_packed.end; at += kChunk) {
            weights_.Pack({at, Least(at + kChunk, in_packed.end)}, panel.heads,
                          attends ? levels : nullptr, packed + (at - start) * heads);
          }
        }
        const Lane* weights = packed + (start - in_packed.start) * heads;
        AddRows(panel, part, weights, adds, totals);
        if (form != HeadForm::kTotal) {
          lanes.AddUp(part.size(), adds, masses, [=](int64_t at) { return Load<V>(weights + at); });
        }
      } while ((start += chunk) < entries.end);
      for (int k = 0; k < panel.vectors; ++k) {
        const int64_t at = group * width_ + panel.columns[k];
        if (form == HeadForm::kTotal) {
          StoreState(Fields<V, 1>{totals[k]}, out, at);
        } else if (attends) {
          StoreState(Fields<V, 3>{Expand(levels, panel, k), Expand(masses, panel, k), totals[k]},
                     out, at);
        } else {
          StoreState(Fields<V, 2>{totals[k], Expand(masses, panel, k)}, out, at);
        }
      }
    }
  }

  TPS_INLINE void AddRows(const Panel<V>& panel, Span entries, const Lane* weights, bool adds,
                          V* totals) {
    switch (panel.kind) {
      case Panel<V>::kMixed:
        return AddMixed(panel, entries, weights, adds, totals);
      case 1:
        return AddHeads<1, kMostVectors>(panel, entries, weights, adds, totals);
      case 2:
        return AddHeads<2, kMostVectors / 2>(panel, entries, weights, adds, totals);
      case 3:
        return AddHeads<3, kMostVectors / 3>(panel, entries, weights, adds, totals);
      case 4:
        return AddHeads<4, kMostVectors / 4>(panel, entries, weights, adds, totals);
      default:
        return AddHeads<kMostVectors, 1>(panel, entries, weights, adds, totals);
    }
  }

  // Calls add(row, its packed weights, those of a later entry to fetch), and fetches later rows.
  template <class Add>
  TPS_INLINE void ForEachRow(const Panel<V>& panel, Span entries, const Lane* weights, Add add) {
    const int64_t* rows = rows_.Of(entries);
    const int64_t* later_weights = weights_.places.Of(entries) + Places::kAhead;
    const Lane* all_weights = weights_.all.data + panel.heads.start;
    const T* data = x_.data + panel.columns[0];
    const int64_t heads = panel.heads.size();
    const int64_t last = panel.columns[panel.vectors - 1] - panel.columns[0] + kLanes<V> - 1;
    const ScatteredRows scattered;
    for (int64_t at = 0; at < entries.size(); ++at, weights += heads) {
      const T* later = data + rows[at + kEntriesAhead];
      scattered.Fetch([=](auto fetch) __attribute__((always_inline)) {
#pragma GCC unroll 16
        for (int64_t column = 0; column < kMostVectors * kLanes<V>; column += kLine) {
          if (column >= last) break;
          fetch(later + column);
        }
        fetch(later + last);
      });
      add(data + rows[at], weights, all_weights + later_weights[at]);
    }
  }

  // Up to kHeads heads of kEach vectors, or up to kEach of one head. The branches on how many there
  // are go the same way for every row.
  template <int kEach, int kHeads>
  __attribute__((noinline)) void AddHeads(const Panel<V>& panel, Span entries, const Lane* weights,
                                          bool adds, V* totals) {
    const int heads = panel.heads.size(), each = kHeads == 1 ? panel.vectors : kEach;
    const int64_t last = panel.columns[each - 1] - panel.columns[0];
    const int64_t head_width = heads > 1 ? panel.columns[each] - panel.columns[0] : 0;
    V sums[kHeads][kEach] = {};
    ForEachRow(panel, entries, weights,
               [&](const T* row, const Lane* own, const Lane* later)
                   __attribute__((always_inline)) {
                     Prefetch<false>(later, 0);
#pragma GCC unroll 16
                     for (int head = 0; head < kHeads; ++head, row += head_width) {
                       if (head > 0 && head >= heads) break;
                       const V weight = Splat<V>(own[head]);
                       sums[head][kEach - 1] += weight * Load<V>(kEach == 1 ? row : row + last);
#pragma GCC unroll 16
                       for (int k = 0; k < kEach - 1; ++k) {
                         if (k >= each - 1) break;
                         sums[head][k] += weight * Load<V>(row + k * kLanes<V>);
                       }
                     }
                   });
    const auto keep = [=](V sum, V& total)
                          __attribute__((always_inline)) { total = adds ? total + sum : sum; };
#pragma GCC unroll 16
    for (int head = 0; head < kHeads; ++head) {
      if (head >= heads) break;
#pragma GCC unroll 16
      for (int k = 0; k < kEach - 1; ++k) {
        if (k >= each - 1) break;
        keep(sums[head][k], totals[head * each + k]);
      }
      keep(sums[head][kEach - 1], totals[head * each + each - 1]);
    }
  }

  // Each lane picks the weight of its head.
  __attribute__((noinline)) void AddMixed(const Panel<V>& panel, Span entries, const Lane* weights,
                                          bool adds, V* totals) {
    const int last = panel.vectors - 1;
    const int64_t to_last = panel.columns[last] - panel.columns[0], last_head = panel.head_of[last];
    const Bounded<V, T> x = x_;
    const IntegersLike<V> last_picks = panel.picks[last];
    V sums[kMostMixed - 1] = {}, of_last = {};
    ForEachRow(
        panel, entries, weights,
        [&](const T* row, const Lane* own, const Lane* later) __attribute__((always_inline)) {
          for (int64_t head = 0; head <= last_head; head += kCacheLine / sizeof(Lane))
            Prefetch<false>(later + head, 0);
          of_last += Permute(Load<V>(own + last_head), last_picks) * x.At(row - x.data + to_last);
#pragma GCC unroll 8
          for (int k = 0; k < kMostMixed - 1; ++k) {
            if (k >= last) break;
            sums[k] += Permute(Load<V>(own + panel.head_of[k]), panel.picks[k]) *
                       Load<V>(row + k * kLanes<V>);
          }
        });
#pragma GCC unroll 8
    for (int k = 0; k < kMostMixed - 1; ++k) {
      if (k >= last) break;
      totals[k] = adds ? totals[k] + sums[k] : sums[k];
    }
    totals[last] = adds ? totals[last] + of_last : of_last;
  }

  int64_t width_, end_;
  int64_t ahead_;  // the entries to pack at once; scattered weights would not have arrived yet
  Bounded<V, T> x_;
  Places rows_;
  HeadWeights<V> weights_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_FOLD_H_
