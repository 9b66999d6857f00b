// The kernels for heads, of every float dtype, for the target TPS_TARGET.

#include "cc/cpu/kernels.h"
#include "cc/cpu/kernels/head_attention.h"
#include "cc/cpu/kernels/head_delivery.h"
#include "cc/cpu/kernels/head_fold.h"

namespace tps::cpu::TPS_TARGET {

void AddHeads(Reduction reduction, DType dtype, bool /*weighted*/, Kernels& kernels) {
  VisitDType(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (kIsFloat<T>) {
      using V = Vector<Real<T>>;
      if (reduction == Reduction::kSum) {
        kernels.fold_heads = HeadFold<T>::template Run<Total<V>, HeadForm::kTotal>;
        kernels.deliver_heads = HeadDelivery<T>::template Run<WeightedSum<V>, HeadForm::kTotal>;
      } else if (reduction == Reduction::kMean) {
        kernels.fold_heads = HeadFold<T>::template Run<WeightedTotal<V, false>, HeadForm::kMean>;
        kernels.deliver_heads = HeadDelivery<T>::template Run<WeightedMean<V>, HeadForm::kMean>;
      } else if (reduction == Reduction::kAttention) {
        kernels.fold_heads = HeadFold<T>::template Run<Attended<V>, HeadForm::kAttention>;
        kernels.deliver_heads = HeadDelivery<T>::template Run<Attention<V>, HeadForm::kAttention>;
      }
    }
  });
}

AttentionKernel AttentionFor(DType dtype) {
  AttentionKernel kernel = nullptr;
  VisitDType(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (kIsFloat<T>) kernel = HeadAttention<T>::Run;
  });
  return kernel;
}

}  // namespace tps::cpu::TPS_TARGET
