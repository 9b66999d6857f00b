// What is known of some groups once their bounds have been read.

#ifndef TPS_CPU_CENSUS_H_
#define TPS_CPU_CENSUS_H_

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tps::cpu {

struct Lengths {
  void Add(int64_t length) { Add({length, length, length}); }
  void Add(const Lengths& other) {
    total += other.total;
    longest = std::max(longest, other.longest);
    shortest = std::min(shortest, other.shortest);
  }

  __int128 total = 0;  // overlapping ranges, and bad lengths, may exceed 64 bits
  int64_t longest = 0;
  int64_t shortest = std::numeric_limits<int64_t>::max();
};

enum class Order {
  kDisjoint,  // no group starts before the one before it ends
  kSliding,   // among the groups with rows, starts and ends never decrease
  kAny,
  kUnsortedIds,  // there are no bounds yet
};

struct Census : Lengths {
  Order order = Order::kDisjoint;
  int64_t groups = 0, entries = 0;
  // No group starts more than this before the end of one that is earlier, or near it. Until that
  // has been looked into, it is the number of entries.
  int64_t reach = 0;
  bool is_coarse = false;  // whether the entries are intervals
};

// Until they are counted, their groups may have any length.
constexpr Census OfUnsortedIds(int64_t longest) { return {{0, longest}, Order::kUnsortedIds}; }
inline constexpr Census kUnsortedIds = OfUnsortedIds(std::numeric_limits<int64_t>::max());

}  // namespace tps::cpu

#endif  // TPS_CPU_CENSUS_H_
