// The gradient of attention with one read of each row. A logit's is its share times its dot
// product less the group's weighted mean of those products, so no fold has to find the result.

#ifndef TPS_CPU_KERNELS_HEAD_ATTENTION_H_
#define TPS_CPU_KERNELS_HEAD_ATTENTION_H_

#include "cc/cpu/kernels/attention.h"
#include "cc/cpu/kernels/head_delivery.h"

namespace tps::cpu {
namespace {

template <class T>
class HeadAttention : HeadDelivery<T> {
 public:
  static void Run(const Source& source, Bounds groups, int64_t first, const Attending& out) {
    if (groups.count == 0) return;
    HeadAttention attention(source, out, groups.ends[groups.count - 1], first + groups.count);
    for (int64_t at = 0; at < groups.count; ++at) {
      attention.OneGroup({groups.starts[at], groups.ends[at]}, first + at);
    }
  }

 private:
  using Base = HeadDelivery<T>;
  using Base::head_width_, Base::heads_, Base::weights_, Base::width_;
  using typename Base::Lane, typename Base::V;

  // The exponentials and products of a group are kept up to so many, and else worked out again.
  static constexpr int64_t kKept = 4096;
  static constexpr int64_t kHeads = kMostAttendingHeads + kLanes<V>;

  TPS_INLINE HeadAttention(const Source& source, const Attending& out, int64_t end, int64_t groups)
      : Base(source, {nullptr, false, false, {}, out.of_logits}, end),
        out_(out),
        end_(end),
        groups_(groups),
        chunk_(Least(Base::kProducts / heads_, kChunk)),
        lanes_(heads_) {}

  TPS_INLINE void OneGroup(Span entries, int64_t group) {
    const Span heads = {0, heads_};
    const HeadLanes<V> lanes = lanes_;
    const bool keeps = entries.size() * heads_ <= kKept;
    const auto for_each_part = [&](auto body) __attribute__((always_inline)) {
      for (int64_t start = entries.start; start < entries.end; start += chunk_) {
        const int64_t at = keeps ? (start - entries.start) * heads_ : 0;
        body(Span{start, Least(start + chunk_, entries.end)}, shares_ + at, products_ + at);
      }
    };
    FetchLater(group);
    alignas(V) Lane levels[kHeads], masses[kHeads], means[kHeads], scales[kHeads];
    const V lowest = Splat<V>(Limits<Lane>::kLowest);
    for (int64_t head = 0; head < heads_; head += kLanes<V>) {
      Store(lowest, levels + head);
      Store(V{}, masses + head);
      Store(V{}, means + head);
    }
    for_each_part([&](Span part, Lane*, Lane*)
                      __attribute__((always_inline)) { weights_.Raise(part, heads, levels); });
    for_each_part([&](Span part, Lane* shares, Lane*) __attribute__((always_inline)) {
      Pack(part, levels, shares);
      lanes.AddUp(part.size(), true, masses, [=](int64_t at) { return Load<V>(shares + at); });
    });
    Lane* own_levels = static_cast<Lane*>(out_.levels) + group * heads_;
    for (int64_t head = 0; head < heads_; head += kLanes<V>) {
      const V level = Load<V>(levels + head), mass = Load<V>(masses + head);
      Store(Attention<V>::IsEmpty({level, mass}) ? V{} : Lane(1) / mass, scales + head);
      StoreAtMost(level, own_levels + head, (groups_ - group) * heads_ - head);
    }
    const Lane* factors = WriteFactors(group, scales);
    if (!out_.of_logits) return;

    for_each_part([&](Span part, Lane* shares, Lane* products) __attribute__((always_inline)) {
      if (!keeps) Pack(part, levels, shares);
      Base::DotProducts(part, heads, {nullptr, factors, nullptr}, products);
      lanes.AddUp(part.size(), true, means,
                  [=](int64_t at) { return Load<V>(shares + at) * Load<V>(products + at); });
    });
    for_each_part([&](Span part, Lane* shares, Lane* products) __attribute__((always_inline)) {
      if (!keeps) {
        Pack(part, levels, shares);
        Base::DotProducts(part, heads, {nullptr, factors, nullptr}, products);
      }
      Lane* to = static_cast<Lane*>(out_.of_logits) + part.start * heads_;
      const int64_t room = (end_ - part.start) * heads_, step = heads_;
      lanes.ForEachHead([&](int64_t head) __attribute__((always_inline)) {
        const V mean = lanes.Repeat(means + head) * lanes.Repeat(scales + head);
        lanes.ForEach(part.size(), [&](int64_t entry) __attribute__((always_inline)) {
          const int64_t at = entry * step + head;
          StoreAtMost(Load<V>(shares + at) * (Load<V>(products + at) - mean), to + at, room - at);
        });
      });
    });
  }

  // Among scattered rows, the core's own prefetcher falls behind on what is read in order.
  TPS_INLINE void FetchLater(int64_t group) const {
    const auto fetch = [&](const auto* rows) __attribute__((always_inline)) {
      constexpr int64_t kAhead = kBytesAhead / 2;
      PrefetchAll(rows + group * width_, kAhead, Least<int64_t>(width_ * sizeof *rows, kAhead));
    };
    fetch(static_cast<const T*>(out_.upstream));
    fetch(static_cast<const Lane*>(out_.factors));
  }

  __attribute__((noinline)) void Pack(Span part, const Lane* levels, Lane* shares) {
    weights_.Pack(part, {0, heads_}, levels, shares);
  }

  // A narrow head spills onto the next ones.
  TPS_INLINE const Lane* WriteFactors(int64_t group, const Lane* scales) const {
    const T* upstream = static_cast<const T*>(out_.upstream) + group * width_;
    Lane* factors = static_cast<Lane*>(out_.factors) + group * width_;
    const int64_t room = (groups_ - group) * width_, head_width = head_width_;
    for (int64_t head = 0, first = 0; head < heads_; ++head, first += head_width) {
      const V scale = Splat<V>(scales[head]);
      for (int64_t at = first; at < first + head_width; at += kLanes<V>) {
        const V factor = LoadAtMost<V>(upstream + at, room - at) * scale;
        StoreAtMost(scale == V{} ? V{} : factor, factors + at, room - at);
      }
    }
    return factors;
  }

  const Attending out_;
  // This call alone writes for the entries and groups up to these.
  const int64_t end_, groups_;
  const int64_t chunk_;
  const HeadLanes<V> lanes_;
  alignas(V) Lane shares_[kKept + 2 * kLanes<V>], products_[kKept + 2 * kLanes<V>];
};

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_HEAD_ATTENTION_H_
