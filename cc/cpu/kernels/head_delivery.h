// The gradients of head_fold.h. That of a weight is the dot product of its head's part of the row
// and of the message, less an offset, and for attention times the row's exponential.

#ifndef TPS_CPU_KERNELS_HEAD_DELIVERY_H_
#define TPS_CPU_KERNELS_HEAD_DELIVERY_H_

#include "cc/cpu/kernels/head_weights.h"

namespace tps::cpu {
namespace {

// Each stretch of kCount lanes has in its lane k the total of that stretch of vector(first + k).
template <class V, int kCount, int kUnit = 1, class VectorAt>
TPS_INLINE V TotalsOf(VectorAt vector, int64_t first) {
  if constexpr (kUnit == kCount) {
    return vector(first);
  } else {
    const V a = TotalsOf<V, kCount, 2 * kUnit>(vector, first),
            b = TotalsOf<V, kCount, 2 * kUnit>(vector, first + kUnit);
    return Interleave<kUnit, false>(a, b, EachLane<V>{}) +
           Interleave<kUnit, true>(a, b, EachLane<V>{});
  }
}

template <class T>
class HeadDelivery {
 public:
  using Lane = Real<T>;
  using V = Vector<Lane>;

  template <class On, HeadForm kForm>
  static void Run(const Source& source, const Deliveries& deliveries, States messages,
                  const Sink& sink) {
    if (deliveries.runs.count == 0) return;
    HeadDelivery delivery(source, sink, deliveries.runs.ends[deliveries.runs.count - 1]);
    if (source.heads == source.width) return delivery.ByColumn<On>(deliveries, messages);
    delivery.ByHead(kForm, deliveries, messages);
  }

 protected:
  // So many dot products are taken together, for up to so many heads.
  static constexpr int64_t kProducts = 256, kMostHeads = 32;
  static constexpr int64_t kColumnsInOneSum = 16 * kLanes<V>;

  // Each is a row, or null if the form has none.
  struct Message {
    const Lane *levels, *scales, *offsets;
  };

  TPS_INLINE HeadDelivery(const Source& source, const Sink& sink, int64_t end)
      : width_(source.width),
        heads_(source.heads),
        head_width_(source.width / source.heads),
        last_(Greatest<int64_t>(head_width_ - kLanes<V>, 0)),
        size_(source.size),
        last_entry_(source.entries - 1),
        x_(source.data, source.size),
        sink_(sink),
        rows_(source.lookup, source.entries, source.width, end),
        weights_(source, end) {}

  // Calls body(entries, the message's first element) for up to `size` entries of a run at a time.
  template <class Body>
  TPS_INLINE void ForEachChunk(const Deliveries& deliveries, int64_t size, Body body) const {
    for (int64_t run = 0; run < deliveries.runs.count; ++run) {
      const int64_t end = deliveries.runs.ends[run];
      if (end - deliveries.runs.starts[run] > deliveries.longest) continue;
      const int64_t message = (deliveries.message ? deliveries.message[run] : run) * width_;
      for (int64_t start = deliveries.runs.starts[run]; start < end; start += size) {
        body({start, Least(start + size, end)}, message);
      }
    }
  }

  TPS_INLINE T* GradientOf(int64_t entry) const {
    return static_cast<T*>(sink_.data) + sink_.lookup.Map(entry) * width_;
  }

  // With a weight for each column there is nothing to add up.
  template <class On>
  TPS_INLINE void ByColumn(const Deliveries& deliveries, States messages) {
    Lane* of_weights = static_cast<Lane*>(sink_.weights);
    const Bounded<V, T> x = x_;
    const Bounded<V, Lane> weights = weights_.all;
    const int64_t width = width_;
    ForEachChunk(deliveries, kChunk, [&](Span entries, int64_t own) __attribute__((always_inline)) {
      const int64_t *rows = rows_.Of(entries), *places = weights_.places.Of(entries);
      for (int64_t entry = entries.start; entry < entries.end; ++entry, ++rows, ++places) {
        T* of_x = sink_.data ? GradientOf(entry) : nullptr;
        const int64_t row = *rows, place = *places, later = places[kEntriesAhead];
        for (int64_t at = 0; at < width; at += kLanes<V>) {
          Prefetch<false>(x.data + rows[kEntriesAhead] + at, 0);
          Prefetch<false>(weights.data + later + at, 0);
          if (of_weights) Prefetch<false>(of_weights + later + at, 0);
          const auto message =
              LoadState<typename On::Message>(messages.data, messages.plane, own + at);
          const Row<V> read = {x.At(row + at), weights.At(place + at), V{}};
          const V by_x = On::Gradient(message, read), by_weight = On::WeightGradient(message, read);
          if (of_x) StoreAtMost(by_x, of_x + at, width - at);
          if (of_weights) StoreAtMost(by_weight, of_weights + place + at, width - at);
        }
      }
    });
  }

  __attribute__((noinline)) void ByHead(HeadForm form, const Deliveries& deliveries,
                                        States messages) {
    const bool attends = form == HeadForm::kAttention;
    const int64_t chunk = Least(kProducts / Least(heads_, kMostHeads), kChunk);
    ForEachChunk(deliveries, chunk, [&](Span entries, int64_t own) __attribute__((always_inline)) {
      const Lane* first = static_cast<const Lane*>(messages.data) + own;
      const Lane* scales = attends ? first + messages.plane : first;
      const Message message = {attends ? first : nullptr, scales,
                               form == HeadForm::kTotal ? nullptr : scales + messages.plane};
      for (int64_t head = 0; head < heads_; head += kMostHeads) {
        Deliver(entries, {head, Least(head + kMostHeads, heads_)}, message);
      }
    });
  }

  TPS_INLINE void Deliver(Span entries, Span heads, Message message) {
    alignas(V) Lane weights[kProducts + kLanes<V>], levels[kMostHeads];
    for (int64_t head = 0; message.levels && head < heads.size(); ++head) {
      levels[head] = message.levels[(heads.start + head) * head_width_];
    }
    if (message.levels || sink_.data) {
      weights_.Pack(entries, heads, message.levels ? levels : nullptr, weights);
    }
    if (sink_.weights) ToWeights(entries, heads, message, weights);
    if (sink_.data) ToRows(entries, heads, message.scales, weights);
  }

  // Writes [entries, heads], and up to a vector more.
  __attribute__((noinline)) void DotProducts(Span entries, Span heads, Message message, Lane* out) {
    V products[kProducts];
    const int64_t count = entries.size() * heads.size();
    if (2 * head_width_ <= kLanes<V> && heads.size() % 2 == 0) {
      Multiply<1>(entries, heads, message, products, /*in_pairs=*/true);
      return TotalsOfPairs(products, count, out);
    }
    if (head_width_ <= kLanes<V>) {
      Multiply<1>(entries, heads, message, products);
    } else if (head_width_ <= 2 * kLanes<V>) {
      Multiply<2>(entries, heads, message, products);
    } else if (head_width_ <= 3 * kLanes<V>) {
      Multiply<3>(entries, heads, message, products);
    } else if (head_width_ <= kColumnsInOneSum) {
      Multiply<0>(entries, heads, message, products);
    } else {
      MultiplyLong(entries, heads, message, products);
    }
    for (int64_t at = 0; at < count; at += kLanes<V>) {
      Store(TotalsOf<V, kLanes<V>>([&](int64_t k) { return products[k]; }, at), out + at);
    }
  }

  // The second head of each vector moves to its upper half. Any gaps take the last lane, a zero.
  TPS_INLINE void TotalsOfPairs(const V* products, int64_t count, Lane* out) const {
    constexpr int kHalf = kLanes<V> / 2;
    using Picks = IntegersLike<V>;
    const Picks lanes = Iota<Picks>(), within = lanes % kHalf;
    const auto head_width = static_cast<LaneOf<Picks>>(head_width_);
    const Picks apart =
        within < head_width ? lanes / kHalf * head_width + within : Picks{} + (kLanes<V> - 1);
    const auto halves = [=](int64_t k) { return Permute(products[k], apart); };
    for (int64_t at = 0; at < count; at += kLanes<V>) {
      Store(Permute(TotalsOf<V, kHalf>(halves, at / 2), lanes / 2 + lanes % 2 * kHalf), out + at);
    }
  }

  TPS_INLINE void ToWeights(Span entries, Span heads, Message message, const Lane* weights) {
    alignas(V) Lane gradients[kProducts + kLanes<V>];
    DotProducts(entries, heads, message, gradients);
    for (int64_t at = 0; message.levels && at < entries.size() * heads.size(); at += kLanes<V>) {
      Store(Load<V>(gradients + at) * Load<V>(weights + at), gradients + at);
    }
    Lane* out = static_cast<Lane*>(sink_.weights) + heads.start;
    const Lane* from = gradients;
    const int64_t* places = weights_.places.Of(entries);
    for (int64_t at = 0; at < entries.size(); ++at, from += heads.size()) {
      Lane* to = out + places[at];
      int64_t head = 0;
      for (; head + kLanes<V> <= heads.size(); head += kLanes<V>) {
        Store(Load<V>(from + head), to + head);
      }
      CopyFew<kLanes<V> / 2>(from + head, heads.size() - head, to + head);
    }
  }

  // For each entry and head, a vector whose lanes add up to the dot product less the offset. A head
  // has kVectors, if that is not 0, of which the last is moved back to end with it. A pair of
  // heads counts as one.
  template <int kVectors>
  __attribute__((noinline)) void Multiply(Span entries, Span heads, Message message, V* out,
                                          bool in_pairs = false) {
    const int64_t last = last_, head_width = in_pairs ? 2 * head_width_ : head_width_;
    const int64_t whole =
        (kVectors ? kVectors - 1 : CeilDivide<int64_t>(last, kLanes<V>)) * kLanes<V>;
    const auto is_new = kVectors == 1 ? FirstLanes<V>(head_width) : ~FirstLanes<V>(whole - last);
    const int64_t first = heads.start * head_width_, columns = heads.size() * head_width_;
    const int64_t count = in_pairs ? heads.size() / 2 : heads.size();
    V offsets[kMostHeads], ends[kMostHeads];
    const Bounded<V, Lane> own_scales(message.scales, width_);
    for (int64_t head = 0, at = first; head < count; ++head, at += head_width) {
      ends[head] = kVectors == 1 ? own_scales.At(at) : Load<V>(message.scales + at + last);
      offsets[head] = V{};
      if (!message.offsets) continue;
      V total = is_new ? Load<V>(message.offsets + at + last) : V{};
      for (int64_t more = 0; more < whole; more += kLanes<V>)
        total += Load<V>(message.offsets + at + more);
      offsets[head] = total;
    }
    const T* data = x_.data + first;
    const Padded<T, kLanes<V>> padded(x_.data, kVectors == 1 ? size_ : 0);
    const Lane *gradients = static_cast<const Lane*>(sink_.weights) + heads.start,
               *all_scales = message.scales + first;
    const int64_t *rows = rows_.Of(entries), *places = weights_.places.Of(entries);
    // Where there are offsets, the fold of the summary has just read these rows.
    const bool fetches = !message.offsets;
    const ScatteredRows scattered;
    const int64_t reach = columns + Greatest<int64_t>(kLanes<V> - head_width, 0);
    for (int64_t entry = 0, size = entries.size(); entry < size; ++entry) {
      Prefetch(gradients + places[entry + Places::kAhead], 0);
      if (fetches) {
        const T* later = data + rows[entry + kEntriesAhead];
        scattered.Fetch([=](auto fetch) __attribute__((always_inline)) {
          for (int64_t at = 0; at < reach; at += kCacheLine / sizeof(T)) fetch(later + at);
          fetch(later + reach - 1);
        });
      }
      const Lane* scales = all_scales;
      const T* row = data + rows[entry];
      for (int64_t head = 0; head < count; ++head, row += head_width, scales += head_width) {
        const V end = Load<V>(kVectors == 1 ? padded(row) : row + last) * ends[head];
        V total = BitCast<V>(BitCast<IntegersLike<V>>(end) & is_new) - offsets[head];
#pragma GCC unroll 2
        for (int64_t at = 0; at < whole; at += kLanes<V>) {
          total += Load<V>(row + at) * Load<V>(scales + at);
        }
        *out++ = total;
      }
    }
  }

  // A long head takes its offsets column by column, as their total would be far larger than the
  // result.
  __attribute__((noinline)) void MultiplyLong(Span entries, Span heads, Message message, V* out) {
    const int64_t* rows = rows_.Of(entries);
    for (int64_t entry = 0; entry < entries.size(); ++entry) {
      for (int64_t head = heads.start; head < heads.end; ++head) {
        const Span columns = {head * head_width_, (head + 1) * head_width_};
        *out++ = InHalves(x_.data + rows[entry], x_.data + rows[entry + 1], message, columns);
      }
    }
  }

  // Halving keeps the roundings few. The last vector is moved back to end with the columns.
  static V InHalves(const T* row, const T* next, const Message& message, Span columns) {
    if (columns.size() > 2 * kColumnsInOneSum) {
      const int64_t middle = columns.start + columns.size() / (2 * kLanes<V>)*kLanes<V>;
      return InHalves(row, next, message, {columns.start, middle}) +
             InHalves(row, next, message, {middle, columns.end});
    }
    const auto term = [&](int64_t at) __attribute__((always_inline)) {
      Prefetch<false>(next + at, 0);
      const V offset = message.offsets ? Load<V>(message.offsets + at) : V{};
      return Load<V>(row + at) * Load<V>(message.scales + at) - offset;
    };
    const int64_t last = columns.end - kLanes<V>;
    V total = {};
    int64_t at = columns.start;
    for (; at < last; at += kLanes<V>) total += term(at);
    return total + (FirstLanes<V>(at - last) ? V{} : term(last));
  }

  // A narrow head spills onto the next ones of its row.
  TPS_INLINE void ToRows(Span entries, Span heads, const Lane* scales, const Lane* weights) const {
    const int64_t width = width_, head_width = head_width_, to_last = last_;
    const bool streams = sink_.streams && head_width % kLanes<V> == 0;
    const int64_t reach = ((heads.size() - 1) * head_width + to_last + kLanes<V>)*sizeof(T);
    for (int64_t entry = entries.start; entry < entries.end; ++entry) {
      T* out = GradientOf(entry);
      if (sink_.lookup && !streams) {
        const T* later = GradientOf(Least(entry + kEntriesAhead, last_entry_));
        PrefetchAll(later + heads.start * head_width, 0, reach);
        Prefetch(later + heads.start * head_width, reach - 1);
      }
      for (int64_t head = heads.start; head < heads.end; ++head) {
        const V weight = Splat<V>(*weights++);
        const int64_t last = head * head_width + to_last;
        for (int64_t at = head * head_width;; at = Least(at + kLanes<V>, last)) {
          const V gradient = weight * Load<V>(scales + at);
          streams ? Stream(gradient, out + at) : StoreAtMost(gradient, out + at, width - at);
          if (at == last) break;
        }
      }
    }
  }

  int64_t width_, heads_, head_width_, last_, size_, last_entry_;
  Bounded<V, T> x_;
  Sink sink_;
  Places rows_;
  HeadWeights<V> weights_;
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_DELIVERY_H_
