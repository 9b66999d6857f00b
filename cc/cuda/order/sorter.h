// Sorts by keys that are too long to share a word with their items.

#ifndef TPS_CUDA_ORDER_SORTER_H_
#define TPS_CUDA_ORDER_SORTER_H_

#include <cstdint>

#include "cc/cuda/primitives.h"

namespace tps::cuda {

// Puts the items [0, count) in order by one key after another, so the last key counts most.
class Sorter {
 public:
  // `greatest_key` is that of a key which items() must hold whole, if it comes last.
  Sorter(Device& device, int64_t count, int64_t greatest_key = 1)
      : device_(device), items_(AllocateKeyedItems(device, count, greatest_key)) {}

  // key_of(item) is unsigned, and only its low bits count. There is at least one.
  template <class KeyOf>
  void By(int bits, KeyOf key_of) {
    const int room = 64 - items_.item_bits;
    for (int shift = 0; shift < bits; shift += room) {
      items_.key_bits = Least(bits - shift, room);
      const KeyedItems items = items_;
      const bool is_first = is_first_;
      ForEach(device_, items.count, [=] __device__(int64_t rank) {
        const int64_t item = is_first ? rank : items.Item(rank);
        items.words[rank] = items.Word(item, key_of(item) >> shift);
      });
      is_first_ = false;
      Sort(device_, items_, scratch_);
    }
  }

  const KeyedItems& items() const { return items_; }

 private:
  Device& device_;
  KeyedItems items_;
  SortScratch scratch_;
  bool is_first_ = true;
};

}  // namespace tps::cuda

#endif  // TPS_CUDA_ORDER_SORTER_H_
