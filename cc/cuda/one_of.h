// A reduction that a kernel learns at run time, so that it serves several.

#ifndef TPS_CUDA_ONE_OF_H_
#define TPS_CUDA_ONE_OF_H_

#include <type_traits>

#include "cc/cuda/runtime.h"

namespace tps::cuda {

template <class First, class... Others>
struct OneOf {
  static constexpr int kMembers = 1 + sizeof...(Others);

  template <class On>
  static constexpr bool kHas = (std::is_same_v<On, First> || ... || std::is_same_v<On, Others>);

  template <class On>
  static OneOf Holding() {
    static_assert(kHas<On>);
    if constexpr (std::is_same_v<On, First>) {
      return {0};
    } else {
      return {OneOf<Others...>::template Holding<On>().member + 1};
    }
  }

  // Calls visit(On{}). All threads take the same branch.
  template <class Visitor>
  __device__ __forceinline__ void Visit(Visitor visit) const {
    if constexpr (sizeof...(Others) > 0) {
      if (member > 0) return OneOf<Others...>{member - 1}.Visit(visit);
    }
    visit(First{});
  }

  int member;
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_ONE_OF_H_
