#include "tests/cuda/driver.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "cc/cuda/scratch.h"
#include "tests/cuda/expect.h"

namespace tps::testing {
namespace {

void Succeed(cudaError_t status) { Expect(status == cudaSuccess, cudaGetErrorString(status)); }

Number Decode16(uint16_t bits, int fraction_bits) {
  const int top = 0x7fff >> fraction_bits, exponent = (bits & 0x7fff) >> fraction_bits;
  const int one = 1 << fraction_bits, fraction = bits % one;
  const Number size = exponent == top ? (fraction ? NAN : INFINITY)
                                      : std::ldexp(Number(fraction + (exponent ? one : 0)),
                                                   std::max(exponent, 1) - top / 2 - fraction_bits);
  return bits >> 15 ? -size : size;
}

// For numbers that need no rounding and are not subnormal.
uint16_t Encode16(Number value, int fraction_bits) {
  const int top = 0x7fff >> fraction_bits, sign = std::signbit(value) << 15;
  if (value == 0) return sign;
  if (!std::isfinite(value)) return std::isnan(value) ? 0x7fff : sign | top << fraction_bits;
  const int exponent = std::ilogb(value);
  const int significand = std::ldexp(std::abs(value), fraction_bits - exponent);
  return sign | (((exponent + top / 2 - 1) << fraction_bits) + significand);
}

template <class T>
constexpr int kFractionBits = std::is_same_v<T, Float16> ? 10 : 7;

uint64_t Encode(DType dtype, Number number) {
  return VisitDType(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    T value;
    if constexpr (std::is_class_v<T>) {
      value = {Encode16(number, kFractionBits<T>)};
    } else {
      value = static_cast<T>(number);
    }
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  });
}

Number Decode(DType dtype, const char* bytes) {
  return VisitDType(dtype, [&](auto tag) -> Number {
    using T = typename decltype(tag)::Type;
    T value;
    std::memcpy(&value, bytes, sizeof value);
    if constexpr (std::is_class_v<T>) {
      return Decode16(value.bits, kFractionBits<T>);
    } else {
      return value;
    }
  });
}

Problem Upload(const Example& example, TestDevice& device) {
  Problem problem = ProblemOf(example);
  problem.x = device.Upload(example.dtype, example.x);
  problem.index = device.Upload(example.index, example.has_64_bit_indices);
  if (example.mask) problem.mask = static_cast<bool*>(device.Upload(DType::kUInt8, *example.mask));
  if (example.weights) problem.weights = device.Upload(RealOf(example.dtype), *example.weights);
  if (example.gather) problem.gather = device.Upload(*example.gather, example.has_64_bit_indices);
  return problem;
}

void WithoutWaiting(const std::function<void()>& call) {
#ifdef TPS_CUDA_SHIM
  shim::waits = shim::steps = shim::most_blocks = 0;
  call();
  last_cost.steps += shim::steps;
  last_cost.most_blocks = std::max<int64_t>(last_cost.most_blocks, shim::most_blocks);
  Expect(shim::waits == 0, shim::waits, " waits in one op");
#else
  call();
#endif
}

}  // namespace

Problem ProblemOf(const Example& example) {
  const Shape rows = {example.batch, example.outer, example.rows};
  Signature signature;
  signature.grouping = example.grouping;
  signature.axis = 2;
  signature.x = example.gather ? Shape{example.table_rows} : rows;
  signature.x.insert(signature.x.end(), {example.heads, example.width / example.heads});
  signature.groups = {example.batch, example.groups};
  if (example.grouping == Grouping::kRanges) signature.groups.push_back(2);
  if (example.grouping == Grouping::kSplits) ++signature.groups[1];
  if (example.grouping == Grouping::kIds) signature.groups[1] = example.rows;
  if (example.mask) signature.mask = rows;
  if (example.weights) signature.weights.emplace(rows).push_back(example.heads);
  if (example.gather) signature.gather = rows;
  Problem problem(signature, example.dtype);
  problem.SetGroups(example.groups);
  problem.missing = example.missing;
  return problem;
}

TestDevice::TestDevice(bool can_raise, bool misaligns)
    : can_raise_(can_raise), misaligns_(misaligns) {
  Succeed(cudaStreamCreate(&stream_));
}

TestDevice::~TestDevice() {
  cudaStreamSynchronize(stream_);
  for (void* data : allocations_) cudaFree(data);
  for (void* flag : flags_) cudaFreeHost(flag);
  cudaStreamDestroy(stream_);
}

void* TestDevice::Allocate(int64_t bytes) {
  Expect(bytes > 0, "an allocation of ", bytes, " bytes");
  Succeed(cudaMalloc(&allocations_.emplace_back(), bytes));
  allocated_ += cuda::PaddedScratch(bytes);
  return allocations_.back();
}

int32_t* TestDevice::NewFlag() {
  Expect(can_raise_, "a flag that nothing may ask for");
  Succeed(cudaMallocHost(&flags_.emplace_back(), sizeof(int32_t)));
  return new (flags_.back()) int32_t{0};
}

void TestDevice::Then(const void* report, int64_t bytes, std::function<void(const void*)> next) {
  Expect(can_raise_ && !next_, "a report that nothing may ask for");
  report_.resize(bytes);
  if (bytes > 0) {
    Succeed(cudaMemcpyAsync(report_.data(), report, bytes, cudaMemcpyDeviceToHost, stream_));
  }
  next_ = std::move(next);
}

void TestDevice::Complete(const std::function<void(cuda::Device&)>& call) {
  last_cost = {};
  allocated_ = 0;
  WithoutWaiting([&] { call(*this); });
  while (const auto next = std::exchange(next_, nullptr)) {
    Succeed(cudaStreamSynchronize(stream_));
    const std::vector<char> report = std::move(report_);
    WithoutWaiting([&] { next(report.data()); });
  }
  if (can_raise_) return;
  cuda::Rehearsal rehearsal;
  call(rehearsal);
  Expect(allocated_ <= rehearsal.bytes(), allocated_, " bytes of scratch, not ", rehearsal.bytes());
}

void* TestDevice::NewArray(DType dtype, int64_t count) {
  if (count == 0) return nullptr;
  const int64_t skipped = misaligns_ ? SizeOf(dtype) : 0;
  return static_cast<char*>(Allocate(skipped + count * SizeOf(dtype))) + skipped;
}

void* TestDevice::Upload(DType dtype, const Numbers& numbers) {
  if (numbers.empty()) return nullptr;
  const int64_t size = SizeOf(dtype);
  std::vector<char> bytes(numbers.size() * size);
  for (size_t at = 0; at < numbers.size(); ++at) {
    const uint64_t bits = Encode(dtype, numbers[at]);
    std::memcpy(&bytes[at * size], &bits, size);
  }
  void* data = NewArray(dtype, numbers.size());
  Succeed(cudaMemcpyAsync(data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_));
  Succeed(cudaStreamSynchronize(stream_));
  return data;
}

Indices TestDevice::Upload(const Integers& integers, bool is_64_bit) {
  const Numbers numbers(integers.begin(), integers.end());
  return {Upload(is_64_bit ? DType::kInt64 : DType::kInt32, numbers), is_64_bit};
}

Numbers TestDevice::Download(DType dtype, const void* data, int64_t count) {
  if (count == 0) return {};
  const int64_t size = SizeOf(dtype);
  std::vector<char> bytes(count * size);
  Succeed(cudaMemcpyAsync(bytes.data(), data, bytes.size(), cudaMemcpyDeviceToHost, stream_));
  Succeed(cudaStreamSynchronize(stream_));
  Numbers numbers(count);
  for (int64_t at = 0; at < count; ++at) numbers[at] = Decode(dtype, &bytes[at * size]);
  return numbers;
}

DType ResultType(const Example& example, Reduction reduction) {
  return IsIndexValued(reduction) ? DType::kInt64 : example.dtype;
}

std::vector<Numbers> RunPool(const Example& example, const std::vector<Reduction>& reductions,
                             Mode mode) {
  TestDevice device(mode != Mode::kNeverRaises, example.is_misaligned);
  const Problem problem = Upload(example, device);
  std::vector<Result> results;
  for (const Reduction reduction : reductions) {
    const DType dtype = ResultType(example, reduction);
    results.push_back(
        {reduction, device.NewArray(dtype, example.results()), Encode(dtype, example.empty)});
  }
  // The operands are copies, so that a `next` that does not own them is caught.
  device.Complete(
      [&](cuda::Device& lent) { cuda::Pool(Problem(problem), std::vector(results), "", lent); });
  std::vector<Numbers> numbers;
  for (const Result& result : results) {
    const DType dtype = ResultType(example, result.reduction);
    numbers.push_back(device.Download(dtype, result.data, example.results()));
  }
  return numbers;
}

Spreading RunSpread(const Example& example, const std::vector<Seed>& seeds, Mode mode) {
  TestDevice device(mode != Mode::kNeverRaises, example.is_misaligned);
  Problem problem = Upload(example, device);
  const DType dtype = example.dtype;
  std::vector<Upstream> upstreams;
  bool needs_x = problem.weighted();
  for (const auto& [reduction, upstream] : seeds) {
    upstreams.push_back({reduction, upstream ? device.Upload(dtype, *upstream) : nullptr});
    needs_x |= !IsLinear(reduction);
  }
  if (!needs_x) problem.x = nullptr;
  Gradients gradients;
  gradients.wanted = example.wanted;
  const int64_t weights =
      example.weights && gradients.wants_weights() ? example.weights->size() : 0;
  int64_t rows = gradients.wants_x() ? example.rows_of_x() : 0;
  SparseRows output = {};
  gradients.weights = device.NewArray(RealOf(dtype), weights);
  if (mode == Mode::kSparse) {
    gradients.allocate_rows = [&](int64_t count) {
      rows = count;
      return output = {static_cast<int64_t*>(device.NewArray(DType::kInt64, rows)),
                       device.NewArray(dtype, rows * example.width)};
    };
  } else {
    output.values = gradients.x = device.NewArray(dtype, rows * example.width);
  }
  device.Complete([&](cuda::Device& lent) {
    cuda::Spread(Problem(problem), std::vector(upstreams), Gradients(gradients), lent);
  });
  return {device.Download(dtype, output.values, rows * example.width),
          device.Download(RealOf(dtype), gradients.weights, weights),
          device.Download(DType::kInt64, output.rows, output.rows ? rows : 0)};
}

std::vector<Numbers> RunSelect(const Example& example, Selection selection, Mode mode) {
  TestDevice device(mode != Mode::kNeverRaises, example.is_misaligned);
  const Problem problem = Upload(example, device);
  const int64_t count = example.results() * (selection.is_top() ? selection.k : 1);
  std::vector<DType> dtypes;
  Numbers empty;
  for (Selected& result : selection.results) {
    const Statistic statistic = result.statistic;
    const bool is_value = statistic == Statistic::kQuantile || statistic == Statistic::kTop;
    const bool is_real = statistic == Statistic::kQuantile || statistic == Statistic::kFraction;
    const DType dtype = dtypes.emplace_back(is_real    ? RealOf(example.dtype)
                                            : is_value ? example.dtype
                                                       : DType::kInt64);
    result.data = device.NewArray(dtype, count);
    empty.push_back(Encode(dtype, is_value ? example.empty : -1));
  }
  selection.empty = static_cast<int64_t*>(device.Upload(DType::kUInt64, empty));
  device.Complete(
      [&](cuda::Device& lent) { cuda::Select(Problem(problem), Selection(selection), lent); });
  std::vector<Numbers> numbers;
  for (const Selected& result : selection.results) {
    numbers.push_back(device.Download(dtypes[numbers.size()], result.data, count));
  }
  return numbers;
}

int64_t RunCountGroups(const Example& example) {
  TestDevice device(true);
  const Problem problem = Upload(example, device);
  int64_t groups = -1;
  device.Complete([&](cuda::Device& lent) {
    cuda::CountGroups(problem, lent, [&](int64_t count) { groups = count; });
  });
  return groups;
}

}  // namespace tps::testing
