// What happens once per row, backward: its gradient.

#ifndef TPS_CPU_KERNELS_PER_ROW_H_
#define TPS_CPU_KERNELS_PER_ROW_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <class T, class V>
TPS_INLINE void Put(V gradient, const Sink& sink, int64_t at, int64_t room) {
  using Accumulator = LaneOf<V>;
  if (std::is_same_v<T, Accumulator> || sink.holds_accumulators) {
    Accumulator* to = static_cast<Accumulator*>(sink.data) + at;
    StoreAtMost(sink.adds ? LoadAtMost<V>(to, room) + gradient : gradient, to, room);
  } else {
    StoreAtMost(gradient, static_cast<T*>(sink.data) + at, room);
  }
}

template <class On, class T, bool kWeighted>
class Delivery {
 public:
  static void Run(const Source& source, const Deliveries& deliveries, States messages,
                  const Sink& sink) {
    const Padded<T, kLanes<V>> padded(kReadsX ? static_cast<const T*>(source.data) : nullptr,
                                      source.size);
    const Delivery delivery(source, padded, messages, sink);
    if (!kWeighted && source.width == 1 && !source.lookup && !sink.lookup) {
      delivery.template EachRun<true>(deliveries);
    } else {
      delivery.template EachRun<false>(deliveries);
    }
  }

 private:
  using Message = typename On::Message;
  using V = VectorOf<Message>;
  using Accumulator = LaneOf<V>;

  // Linear reductions are given no x.
  static constexpr bool kReadsX = kWeighted || On::Summary::kReadsRows;
  static constexpr int kStep =
      kReadsX ? kLanes<V> : Greatest(kLanes<V>, 64 / int{sizeof(Accumulator)});
  static constexpr int64_t kRowsAhead = 8;
  // While this batch is written, the next one is read.
  static constexpr int64_t kNextBatchBytes = 32 << 10;

  TPS_INLINE Delivery(const Source& source, const Padded<T, kLanes<V>>& padded, States messages,
                      const Sink& sink)
      : source_(source),
        messages_(messages),
        sink_(sink),
        x_(static_cast<const T*>(source.data)),
        padded_(padded) {}

  template <bool kAlongRows>
  TPS_INLINE void EachRun(const Deliveries deliveries) const {
    const Bounds runs = deliveries.runs;
    const bool in_order = !sink_.lookup && !sink_.adds;
    // This call will write all entries up to here, in order, so a vector may spill onto them.
    int64_t owned = runs.starts ? -1 : deliveries.first_entry + runs.count;
    for (int64_t run = 0; run < runs.count; ++run) {
      const int64_t start = runs.starts ? runs.starts[run] : deliveries.first_entry + run;
      const int64_t end = runs.starts ? runs.ends[run] : start + 1;
      if (end == start || end - start > deliveries.longest) continue;
      if (in_order && owned < end) owned = EndOfStretch(deliveries, run);
      const int64_t message = (deliveries.message ? deliveries.message[run] : run) * source_.width;
      if constexpr (kAlongRows) {
        AlongRows(start, end, message, in_order ? owned : end);
      } else {
        for (int64_t entry = start; entry < end; ++entry) {
          AcrossRow(entry, message, in_order ? owned - entry : 1);
        }
      }
    }
  }

  // Where the runs that follow on from `run` without a gap end.
  static TPS_INLINE int64_t EndOfStretch(const Deliveries& deliveries, int64_t run) {
    const Bounds& runs = deliveries.runs;
    int64_t end = runs.ends[run];
    while (++run < runs.count && runs.starts[run] == end &&
           runs.ends[run] - end <= deliveries.longest) {
      end = runs.ends[run];
    }
    return end;
  }

  TPS_INLINE void AlongRows(int64_t start, int64_t end, int64_t message_at, int64_t owned) const {
    typename Message::State message;
#pragma GCC unroll 4
    for (int field = 0; field < Message::kFields; ++field) {
      const auto* plane = static_cast<const Accumulator*>(messages_.data) + field * messages_.plane;
      message.at[field] = Splat<V>(plane[message_at]);
    }
    for (int64_t step = start; step < end; step += kStep) {
      Prefetch(sink_.data, step * sizeof(T) + 2048);
#pragma GCC unroll 4
      for (int lane = 0; lane < kStep; lane += kLanes<V>) {
        const int64_t at = Least(step + lane, owned);
        const Row<V> row = {kReadsX ? Load<V>(padded_(x_ + at)) : V{}, V{}, V{}};
        Put<T>(On::Gradient(message, row), sink_, at, owned - at);
      }
    }
  }

  TPS_INLINE void AcrossRow(int64_t entry, int64_t message_at, int64_t owned_rows) const {
    const int64_t width = source_.width;
    const int64_t from = (source_.lookup ? source_.lookup[entry] : entry) * width;
    const int64_t to = (sink_.lookup ? sink_.lookup[entry] : entry) * width;
    if (sink_.lookup && !sink_.streams) {
      PrefetchRow(sink_.lookup[Least(entry + kRowsAhead, source_.entries - 1)]);
    }
    Row<V> row = {};
    if constexpr (kWeighted) {
      row.weight = Splat<V>(static_cast<const Accumulator*>(source_.weights)[entry]);
    }
    V weight_gradient = {};
    int64_t column = 0;
    for (; column + kLanes<V> <= width; column += kLanes<V>) {
      const auto message = LoadState<Message>(messages_.data, messages_.plane, message_at + column);
      if constexpr (kReadsX) {
        row.value = Load<V>(x_ + from + column);
        if (!source_.lookup) Prefetch<false>(x_ + from + column, kNextBatchBytes);
      }
      const V gradient = On::Gradient(message, row);
      sink_.streams ? Stream(gradient, static_cast<T*>(sink_.data) + to + column)
                    : Put<T>(gradient, sink_, to + column, kLanes<V>);
      if constexpr (kWeighted) weight_gradient += On::WeightGradient(message, row);
    }
    if (column < width) {
      const auto message = LoadState<Message>(messages_.data, messages_.plane, message_at + column);
      if constexpr (kReadsX) row.value = Load<V>(padded_(x_ + from + column));
      Put<T>(On::Gradient(message, row), sink_, to + column, owned_rows * width - column);
      if constexpr (kWeighted) {
        weight_gradient += FirstLanes<V>(width - column) ? On::WeightGradient(message, row) : V{};
      }
    }
    if constexpr (kWeighted) {
      Accumulator total = 0;
      for (int lane = 0; lane < kLanes<V>; ++lane) total += weight_gradient[lane];
      static_cast<Accumulator*>(sink_.weights)[entry] += total;
    }
  }

  // The hardware follows a row by itself once it has seen the first few lines.
  TPS_INLINE void PrefetchRow(int64_t row) const {
    const int64_t bytes =
        source_.width * (sink_.holds_accumulators ? sizeof(Accumulator) : sizeof(T));
    for (int64_t byte = 0; byte < Least<int64_t>(bytes, 4 * kCacheLine); byte += kCacheLine) {
      Prefetch(sink_.data, row * bytes + byte);
    }
  }

  Source source_;
  States messages_;
  Sink sink_;
  const T* x_;
  const Padded<T, kLanes<V>>& padded_;
};

// The product of the rows before, times the product of the rows after and the upstream gradient.
template <class T, class V>
void ProductGradient(const Source& source, Bounds groups, const void* upstream, void* prefixes,
                     const Sink& sink) {
  const int64_t width = source.width;
  for (int64_t group = 0; group < groups.count; ++group) {
    const int64_t start = groups.starts[group], end = groups.ends[group];
    for (int64_t column = 0; column < width; column += kLanes<V>) {
      const int64_t room = Least<int64_t>(width - column, kLanes<V>);
      const auto value = [&](int64_t entry) __attribute__((always_inline)) {
        const int64_t row = source.lookup ? source.lookup[entry] : entry;
        return LoadAtMost<V>(static_cast<const T*>(source.data) + row * width + column, room);
      };
      // Every tile reuses the start of the group's scratch, which stays in the cache.
      LaneOf<V>* before = static_cast<LaneOf<V>*>(prefixes) + start * width;
      V product = Splat<V>(1);
      for (int64_t entry = start; entry < end; ++entry, before += room) {
        StoreAtMost(product, before, room);
        product *= value(entry);
      }
      const V scale = LoadAtMost<V>(static_cast<const T*>(upstream) + group * width + column, room);
      product = Splat<V>(1);
      for (int64_t entry = end; entry-- > start;) {
        before -= room;
        const int64_t row = sink.lookup ? sink.lookup[entry] : entry;
        Put<T>(LoadAtMost<V>(before, room) * product * scale, sink, row * width + column, room);
        product *= value(entry);
      }
    }
  }
}

template <class T, class V>
void RoundAll(const void* accumulators, int64_t count, void* out) {
  for (int64_t at = 0; at < count; at += kLanes<V>) {
    const V value = LoadAtMost<V>(static_cast<const LaneOf<V>*>(accumulators) + at, count - at);
    StoreAtMost(value, static_cast<T*>(out) + at, count - at);
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_PER_ROW_H_
