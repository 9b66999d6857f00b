// The CUDA backend and CUB's segmented sum, for calls.py to call on PyTorch's tensors.

#include <cuda_runtime.h>

#include <cub/device/device_segmented_reduce.cuh>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "cc/cuda/runtime.h"

namespace tps {
namespace {

// Scratch from CUDA's pool, which is told to keep what it has, as a framework's allocator would.
class PooledDevice : public cuda::Device {
 public:
  explicit PooledDevice(void* stream) : stream_(static_cast<cudaStream_t>(stream)) {
    [[maybe_unused]] static const bool keeps = KeepMemory();
  }
  ~PooledDevice() override {
    for (void* data : scratch_) cudaFreeAsync(data, stream_);
  }

  void* stream() const override { return stream_; }
  void* Allocate(int64_t bytes) override {
    void* data;
    cuda::Check(cudaMallocAsync(&data, bytes, stream_));
    return scratch_.emplace_back(data);
  }
  bool can_raise() const override { return true; }

  // Calls come one after another, and each waits for its own work.
  int32_t* NewFlag() override {
    static int32_t* flag = nullptr;
    if (!flag) cuda::Check(cudaMallocHost(&flag, sizeof *flag));
    *flag = 0;
    return flag;
  }

  void Then(const void* report, int64_t bytes, std::function<void(const void*)> next) override {
    std::vector<char> copy(bytes);
    cuda::CopyToHost(copy.data(), report, bytes, *this);
    next(copy.data());
  }

 private:
  static bool KeepMemory() {
    cudaMemPool_t pool;
    uint64_t everything = std::numeric_limits<uint64_t>::max();
    cuda::Check(cudaDeviceGetDefaultMemPool(&pool, 0));
    cuda::Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
    return true;
  }

  cudaStream_t stream_;
  std::vector<void*> scratch_;
};

template <class Body>
const char* MessageOfFailure(Body body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

// calls.py has the same fields. Indices are int64.
struct Arguments {
  const char* grouping;
  const char* reductions;  // with spaces between them
  void *stream, *x, *index, *gather, *weights;
  void** arrays;  // the results, or the upstreams
  void *x_gradient, *weights_gradient;
  int64_t is_bfloat16, rows_of_x, rows, width, heads, groups, skipna;
};

static Problem ProblemOf(const Arguments* call) {
  Signature signature;
  signature.grouping = ParseGrouping(call->grouping);
  signature.x = {call->rows_of_x, call->heads, call->width / call->heads};
  if (call->weights) signature.weights = Shape{call->rows, call->heads};
  signature.groups = {signature.grouping == Grouping::kIds ? call->rows : call->groups};
  if (signature.grouping == Grouping::kRanges) signature.groups.push_back(2);
  if (signature.grouping == Grouping::kSplits) ++signature.groups[0];
  if (call->gather) signature.gather = Shape{call->rows};
  Problem problem(signature, call->is_bfloat16 ? DType::kBFloat16 : DType::kFloat32);
  problem.SetGroups(call->groups);
  problem.x = call->x;
  problem.weights = call->weights;
  problem.index = {call->index, true};
  problem.gather = {call->gather, true};
  problem.missing.skipna = call->skipna;
  return problem;
}

// Pools, or spreads if there is a gradient to write. Returns null, or what went wrong.
extern "C" const char* tps_run(const Arguments* call) {
  return MessageOfFailure([&] {
    const Problem problem = ProblemOf(call);
    std::vector<Result> results;
    std::vector<Upstream> upstreams;
    std::istringstream names(call->reductions);
    for (std::string name; names >> name;) {
      void* array = call->arrays[results.size()];
      results.push_back({ParseReduction(name), array, 0});
      upstreams.push_back({ParseReduction(name), array});
    }
    PooledDevice device(call->stream);
    if (call->x_gradient || call->weights_gradient) {
      const Wanted wanted = !call->x_gradient         ? Wanted::kWeights
                            : !call->weights_gradient ? Wanted::kX
                                                      : Wanted::kBoth;
      cuda::Spread(problem, upstreams, {call->x_gradient, call->weights_gradient, {}, wanted},
                   device);
    } else {
      cuda::Pool(problem, results, "", device);
    }
  });
}

// The median, "nunique", or the k of "top". `empty` is a word on the card.
extern "C" const char* tps_select(const Arguments* call, int64_t k, const int64_t* empty) {
  return MessageOfFailure([&] {
    const std::string name = call->reductions;
    const Statistic statistic = name == "top"       ? Statistic::kTop
                                : name == "nunique" ? Statistic::kDistinct
                                                    : Statistic::kQuantile;
    PooledDevice device(call->stream);
    cuda::Select(ProblemOf(call), {{{statistic, {1, 2}, call->arrays[0]}}, empty, k}, device);
  });
}

// Windows that are closed on the right. `arrays` are the times, the keys, the window and the three
// outputs, all int64.
extern "C" const char* tps_rolling(void* stream, int64_t rows, int64_t** arrays) {
  return MessageOfFailure([&] {
    Rolling rolling = {DType::kInt64, DType::kInt64, 1};
    rolling.rows = rolling.queries = {arrays[0], arrays[1], nullptr, rows};
    rolling.has_times = rolling.holds_present = true;
    rolling.window = arrays[2];
    rolling.max_rows = rows;
    PooledDevice device(stream);
    cuda::RollingRanges(rolling, {arrays[3], arrays[4], arrays[5]}, device);
  });
}

// For float32 of width 1, grouped by splits.
extern "C" const char* cub_sum(const Arguments* call) {
  return MessageOfFailure([&] {
    PooledDevice device(call->stream);
    const auto* splits = static_cast<const int64_t*>(call->index);
    size_t bytes = 0;
    const auto sum = [&](void* scratch) {
      cuda::Check(cub::DeviceSegmentedReduce::Sum(
          scratch, bytes, static_cast<const float*>(call->x), static_cast<float*>(call->arrays[0]),
          static_cast<int>(call->groups), splits, splits + 1, cuda::StreamOf(device)));
    };
    sum(nullptr);
    sum(cuda::Allocate<char>(device, bytes));
  });
}

}  // namespace tps
