#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <iterator>

#include "cc/cuda/primitives.h"

namespace tps::cuda {
namespace {

// CUB is called twice: to say how much scratch it needs, and then to work. The first call needs a
// card, so a rehearsal takes a bound.
template <class Call>
void WithScratch(Device& device, int64_t items, CubScratch& scratch, Call call) {
  size_t bytes = MostScratchOfCub(items);
  if (!device.rehearses()) Check(call(nullptr, bytes));
  if (bytes > scratch.bytes) scratch = {Allocate<char>(device, bytes), bytes};
  if (!device.rehearses()) Check(call(scratch.data, bytes));
}

TPS_INLINE int OnesOf(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// The terms of a scan, worked out as CUB reads them, which spares a step. One type serves all
// kinds, as each takes seconds to compile.
struct ScanTerms {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = int64_t;
  using difference_type = int64_t;
  using pointer = void;
  using reference = int64_t;

  TPS_INLINE ScanTerms operator+(int64_t steps) const {
    ScanTerms moved = *this;
    moved.offset += steps;
    return moved;
  }
  TPS_INLINE int64_t operator*() const { return (*this)[0]; }

  // Each total leaves out its own item, so the terms come one place late.
  TPS_INLINE int64_t operator[](int64_t steps) const {
    const int64_t at = offset + steps;
    if (at == start) return at == 0 ? 0 : totals[at];
    if (lengths)
      return lengths[at - 1] < 0 || lengths[at - 1] > limit ? limit + 1 : lengths[at - 1];
    if (words) return OnesOf(words[at - 1]);
    if (counts_even_items) return items.Item(at - 1) % 2 == 0;
    const int64_t key = items.Key(at - 1);
    return key < limit && (at == 1 || items.Key(at - 2) != key);
  }

  Indices lengths;
  KeyedItems items;
  int64_t limit;
  bool counts_even_items;
  const uint32_t* words;
  const int64_t* totals;
  int64_t start, offset;  // of the piece, and of this iterator
};

void Scan(Device& device, int64_t count, ScanTerms terms, int64_t* totals, CubScratch& of_cub) {
  terms.totals = totals;
  // The CUB of CUDA 12 counts in an int. Each piece starts on the last total of the one before.
  constexpr int64_t kPiece = int64_t{1} << 30;
  for (int64_t start = 0; start <= count; start += kPiece - 1) {
    const int size = static_cast<int>(Least(count + 1 - start, kPiece));
    terms.start = terms.offset = start;
    WithScratch(device, size, of_cub, [&](void* scratch, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(scratch, bytes, terms, totals + start, size,
                                           StreamOf(device));
    });
  }
}

const int64_t* TotalsBefore(Device& device, int64_t count, ScanTerms terms) {
  int64_t* totals = Allocate<int64_t>(device, count + 1);
  CubScratch scratch;
  Scan(device, count, terms, totals, scratch);
  return totals;
}

}  // namespace

void UseCard(int card) { Check(cudaSetDevice(card)); }

void CopyToHost(void* to, const void* from, int64_t bytes, Device& device) {
  if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, StreamOf(device)));
  Check(cudaStreamSynchronize(StreamOf(device)));
}

const int64_t* TotalsOfLengths(Device& device, Indices lengths, int64_t count, int64_t rows) {
  return TotalsBefore(device, count, {lengths, {}, rows});
}

const int64_t* DistinctKeysBefore(Device& device, const KeyedItems& items, int64_t limit) {
  return TotalsBefore(device, items.count, {{}, items, limit});
}

const int64_t* EvenItemsBefore(Device& device, const KeyedItems& items) {
  return TotalsBefore(device, items.count, {{}, items, 0, true});
}

void CountOnesBefore(Device& device, const uint32_t* words, int64_t count, int64_t* totals,
                     CubScratch& scratch) {
  Scan(device, count - 1, {{}, {}, 0, false, words}, totals, scratch);
}

KeyedItems AllocateKeyedItems(Device& device, int64_t count, int64_t greatest_key) {
  const int item_bits = BitWidth(count - 1), key_bits = BitWidth(greatest_key);
  if (item_bits + key_bits > 64) {
    Fail<ResourceExhausted>("cannot sort ", count, " indices of up to ", greatest_key, " on a GPU");
  }
  return {Allocate<uint64_t>(device, count), count, item_bits, key_bits};
}

void Sort(Device& device, KeyedItems& items, SortScratch& shared) {
  if (items.count < 2 || items.key_bits == 0) return;
  if (!shared.words) shared.words = Allocate<uint64_t>(device, items.count);
  cub::DoubleBuffer<uint64_t> words(items.words, shared.words);
  WithScratch(device, items.count, shared.of_cub, [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, words, items.count, items.item_bits,
                                          items.item_bits + items.key_bits, StreamOf(device));
  });
  items.words = words.Current();
  shared.words = words.Alternate();
}

}  // namespace tps::cuda
