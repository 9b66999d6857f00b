// Integers of every size are folded in 64 bits, so that they share kernels.

#include <type_traits>

#include "cc/cuda/dtypes/result_sink.h"

namespace tps::cuda {

void PoolIntegers(const Rows& rows, const FoldPlan& plan, const Result& result, Device& device) {
  VisitDType(rows.dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (!kIsFloat<T>) {
      VisitRecipe<T>(result.reduction, false, [&](auto recipe) {
        using R = decltype(recipe);
        using A = std::conditional_t<std::is_signed_v<typename R::Accumulator>, int64_t, uint64_t>;
        FoldInto<typename R::template On<A>, A>(result, {}, rows, plan, device);
      });
    }
  });
}

}  // namespace tps::cuda
