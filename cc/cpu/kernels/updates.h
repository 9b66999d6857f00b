// The rules of the optimizers, on some rows of a table and its slots.

#ifndef TPS_CPU_KERNELS_UPDATES_H_
#define TPS_CPU_KERNELS_UPDATES_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <class T>
void UpdateEach(const Step& given, const int64_t* rows, int64_t count, int64_t known,
                const void* gradients) {
  using V = Vector<T>;
  const Step step = given;
  const int64_t width = step.width, row_bytes = width * sizeof(T);
  const int64_t reach = CeilDivide<int64_t>(width, kLanes<V>) * sizeof(V);
  const int64_t ahead =
      CeilDivide(kBytesAhead, step.count * Greatest<int64_t>(row_bytes, kCacheLine));
  V settings[RowUpdate::kSettings];
  for (int at = 0; at < RowUpdate::kSettings; ++at) {
    settings[at] = Splat<V>(static_cast<const T*>(step.settings)[at]);
  }
  const V rate = settings[RowUpdate::kRate], epsilon = settings[RowUpdate::kEpsilon];
  const bool decays = settings[RowUpdate::kDecay][0] != 0;  // or an inf would become NaN
  for (int64_t at = 0; at < count; ++at) {
    const int64_t later = rows[Least(at + ahead, known - 1)] * row_bytes;
    for (int which = 0; which < step.count; ++which) {
      PrefetchAll<false>(step.variables[which], later, reach);
      Prefetch<false>(step.variables[which], later + reach - 1);
    }
    for (int64_t column = 0; column < width; column += kLanes<V>) {
      // Replaces this vector of a variable, and returns the new one.
      const auto change = [&](int which, auto next) __attribute__((always_inline)) {
        T* own = static_cast<T*>(step.variables[which]) + rows[at] * width + column;
        const V value = next(LoadAtMost<V>(own, width - column));
        StoreAtMost(value, own, width - column);
        return value;
      };
      const V gradient = Load<V>(static_cast<const T*>(gradients) + at * width + column);
      V move;
      if (step.count == 1) {
        move = rate * gradient;
      } else if (step.count == 2) {
        const V total = change(1, [&](V old) { return old + gradient * gradient; });
        move = rate * gradient / Lanes<V>::Sqrt(total + epsilon);
      } else {
        const V first = change(
            1, [&](V old) { return old + (gradient - old) * settings[RowUpdate::kFirstShare]; });
        V second = change(2, [&](V old) {
          return old + (gradient * gradient - old) * settings[RowUpdate::kSecondShare];
        });
        if (step.count == 4)
          second = change(3, [&](V old) { return Order<V, true>::Best(old, second); });
        move = first * rate / (Lanes<V>::Sqrt(second) + epsilon);
      }
      change(0, [&](V old) {
        return old - (decays ? move + old * settings[RowUpdate::kDecay] : move);
      });
    }
  }
}

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_UPDATES_H_
