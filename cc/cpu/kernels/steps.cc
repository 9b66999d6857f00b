// The steps that follow the folds, of every reduction and dtype, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/delivery.h"
#include "cc/cpu/kernels/per_group.h"
#include "cc/cpu/kernels/products.h"
#include "cc/cpu/kernels/updates.h"
#include "cc/cpu/kernels/usual.h"

namespace tps::cpu::TPS_TARGET {

void AddSteps(Reduction reduction, DType dtype, bool weighted, Kernels& kernels) {
  VisitDType(dtype, [&](auto tag) {
    VisitRecipe<typename decltype(tag)::Type>(reduction, weighted, [&](auto recipe) {
      using Recipe = decltype(recipe);
      using T = typename Recipe::Input;
      using V = Vector<typename Recipe::Accumulator>;
      using On = typename Recipe::template On<V>;
      kernels.finish = Finish<On, typename Recipe::Result>;
      constexpr bool kKeepsType = std::is_same_v<T, typename Recipe::Accumulator>;
      kernels.finish_copies = kKeepsType && kIsOneOf<On, Sum<V>, Min<V>, Max<V>, Prod<V>>;
      kernels.seed_copies = kKeepsType && kIsOneOf<On, Sum<V>, WeightedSum<V>>;
      if constexpr (kHasMessage<Recipe>) {
        kernels.seed = Seed<On, T>;
        kernels.deliver = Delivery<On, T, On::Forward::kReadsWeights>::Run;
        kernels.round = RoundAll<T, V>;
        if constexpr (kKeepsType && std::is_same_v<On, Sum<V>>) kernels.update = UpdateEach<T>;
        if constexpr (kKeepsType && std::is_same_v<On, LogSumExp<V>>) {
          kernels.seed_log_shares = Seed<LogShares<V>, T>;
          kernels.deliver_log_shares = Delivery<LogShares<V>, T, false>::Run;
        }
      } else if constexpr (kIsFloat<T> && std::is_same_v<On, Prod<V>>) {
        kernels.product_gradient = ProductGradient<T, V>;
      }
    });
  });
}

}  // namespace tps::cpu::TPS_TARGET
