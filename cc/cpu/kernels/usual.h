// Which targets, monoids and dtypes get kernels for special shapes. The others take the general
// ones, which are right for any shape. That keeps the time to compile, and so to install, within
// bounds.

#ifndef TPS_CPU_KERNELS_USUAL_H_
#define TPS_CPU_KERNELS_USUAL_H_

#include "cc/cpu/kernels/states.h"

namespace tps::cpu {
namespace {

template <class T, class... Choices>
constexpr bool kIsOneOf = (std::is_same_v<T, Choices> || ...);

// Few x86 CPUs that can run TensorFlow lack AVX2.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr bool kIsUsualTarget = false;
#else
constexpr bool kIsUsualTarget = true;
#endif

// Sums of int32 and int64 are read as unsigned.
template <class Monoid, class T, class V = VectorOf<Monoid>>
constexpr bool kIsUsual =
    kIsUsualTarget && !Monoid::kReadsPositions && !std::is_same_v<Monoid, Product<V>> &&
    (kIsFloat<T> || kIsOneOf<T, uint8_t, int32_t, int64_t> ||
     (std::is_same_v<Monoid, Total<V>> && std::is_same_v<T, LaneOf<V>>));

template <class On, class T, class V = VectorOf<typename On::Forward>>
constexpr bool kFinishesAsItFolds =
    kIsUsualTarget && ((kIsFloat<T> && kIsOneOf<On, Sum<V>, Mean<V>>) ||
                       (std::is_same_v<T, float> && kIsOneOf<On, Min<V>, Max<V>>));

}  // namespace
}  // namespace tps::cpu

#endif  // TPS_CPU_KERNELS_USUAL_H_
