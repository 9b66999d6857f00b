#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// CUB is called twice: to say how much scratch it needs, and then to work.
template <class Call>
void WithScratch(Device& device, Call call) {
  size_t bytes = 0;
  Check(call(nullptr, bytes));
  Check(call(Allocate<char>(device, bytes), bytes));
}

}  // namespace

void CopyToHost(void* to, const void* from, int64_t bytes, Device& device) {
  if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, StreamOf(device)));
  Check(cudaStreamSynchronize(StreamOf(device)));
}

void Accumulate(Device& device, int64_t* numbers, int64_t count) {
  // The CUB of CUDA 12 counts in an int. Each piece starts on the last total of the one before.
  constexpr int64_t kPiece = int64_t{1} << 30;
  for (int64_t start = 0; start + 1 < count; start += kPiece - 1) {
    int64_t* piece = numbers + start;
    const int size = static_cast<int>(Least(count - start, kPiece));
    WithScratch(device, [&](void* scratch, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(scratch, bytes, piece, piece, size, StreamOf(device));
    });
  }
}

const int64_t* TotalsOfLengths(Device& device, Indices lengths, int64_t count, int64_t rows) {
  return TotalsBefore(device, count, [=] __device__(int64_t at) {
    const int64_t length = lengths[at];
    return length < 0 || length > rows ? rows + 1 : length;
  });
}

KeyedItems AllocateKeyedItems(Device& device, int64_t count, int64_t greatest_key) {
  const int item_bits = BitWidth(count - 1), key_bits = BitWidth(greatest_key);
  if (item_bits + key_bits > 64) {
    Fail<ResourceExhausted>("cannot sort ", count, " indices of up to ", greatest_key, " on a GPU");
  }
  return {Allocate<uint64_t>(device, count), count, item_bits, key_bits};
}

void Sort(Device& device, KeyedItems& items) {
  if (items.count < 2 || items.key_bits == 0) return;
  cub::DoubleBuffer<uint64_t> words(items.words, Allocate<uint64_t>(device, items.count));
  WithScratch(device, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, words, items.count, items.item_bits,
                                          items.item_bits + items.key_bits, StreamOf(device));
  });
  items.words = words.Current();
}

}  // namespace tps::cuda
