// skipna. One monoid serves all its reductions, so a list reads the data once and the build has
// only three more kernels.

#include <cstdint>
#include <type_traits>
#include <vector>

#include "cc/core/missing.h"
#include "cc/cuda/dtypes/result_sink.h"

namespace tps::cuda {
namespace {

// Floats of 32 bits or more that A holds.
template <class A>
using Wide = std::conditional_t<std::is_same_v<A, float>, Elements<A, A>, Elements<A, float, A>>;

template <class A>
using PresentStatistics = Present<A, Statistics<A>>;

template <class A>
struct PresentSink {
  static constexpr int kMostOutputs = 8;
  using Kin = OneOf<Sum<A>, Mean<A>, SqrtN<A>, Min<A>, Max<A>, Var<A>, Std<A>>;

  struct Output {
    void* data;
    Emptiness emptiness;
    bool is_count;
    Kin kin;
  };

  bool IsFull() const { return size == kMostOutputs; }

  void Take(const Result& result, const Missing& missing) {
    Output& output = outputs[size++];
    output = {result.data, Emptiness::Of(result, missing), result.reduction == Reduction::kCount};
    VisitRecipe<A>(result.reduction, false, [&](auto recipe) {
      using On = typename decltype(recipe)::template On<A>;
      if constexpr (Kin::template kHas<On>) output.kin = Kin::template Holding<On>();
    });
  }

  // It stores a column at a time.
  bool IsAligned() const { return true; }

  template <int kColumns>
  __device__ void operator()(int64_t at, const StatePack<PresentStatistics<A>, kColumns>& totals,
                             int64_t count) const {
#pragma unroll 1
    for (int next = 0; next < size; ++next) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        Write(outputs[next], at + column, totals[column], count < 0);
      }
    }
  }

  __device__ void Write(const Output& output, int64_t at, typename Statistics<A>::State state,
                        bool is_bad) const {
    using All = Statistics<A>;
    const A present = All::template Part<Moments<A>, kFirstField<All, Moments<A>>>(state).at[3];
    const int64_t count = is_bad ? kBadCount : static_cast<int64_t>(present);
    const bool has_value = count >= output.emptiness.fewest;
    if (output.is_count) {
      static_cast<int64_t*>(output.data)[at] = has_value ? count : output.emptiness.Filler(count);
      return;
    }
    A value;
    output.kin.Visit([&](auto on) {
      using M = typename decltype(on)::Forward;
      value = on.Finish(All::template Part<M, kFirstField<All, M>>(state),
                        {present - output.emptiness.ddof});
    });
    Wide<A>{output.data, dtype}.Visit([&](auto* typed) {
      using T = std::remove_pointer_t<decltype(typed)>;
      typed[at] = has_value ? value : FromLowBits<T>(output.emptiness.Filler(count));
    });
  }

  DType dtype;
  int size;
  Output outputs[kMostOutputs];
};

template <class A>
void PoolPresentIn(const Rows& rows, const FoldPlan& plan, const std::vector<Result>& results,
                   Device& device) {
  using M = PresentStatistics<A>;
  for (auto result = results.begin(); result != results.end();) {
    PresentSink<A> sink = {rows.dtype};
    while (result != results.end() && !sink.IsFull()) sink.Take(*result++, rows.missing);
    if (DividesIntoPacks(rows.width, kPackColumns<A>, rows.x)) {
      Fold(plan, RowSource<M, A, Wide<A>, kPackColumns<A>>{rows}, sink, {}, device);
    } else {
      Fold(plan, RowSource<M, A, Wide<A>, 1>{rows}, sink, {}, device);
    }
  }
}

}  // namespace

void PoolPresent(const Rows& rows, const FoldPlan& plan, const std::vector<Result>& results,
                 Device& device) {
  // The counts are among the floats, and must be exact.
  const bool fits_float = rows.dtype == DType::kFloat32 && plan.bounds.rows <= 1 << 24;
  (fits_float ? PoolPresentIn<float> : PoolPresentIn<double>)(rows, plan, results, device);
}

}  // namespace tps::cuda
