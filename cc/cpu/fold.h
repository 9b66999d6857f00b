// Folds groups of entries into monoid states, bundle by bundle, on all threads.

#ifndef TPS_CPU_FOLD_H_
#define TPS_CPU_FOLD_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

#include "cc/cpu/lists.h"
#include "cc/cpu/strategy.h"

namespace tps::cpu {

// An array of states, with room for one more.
class Store {
 public:
  Store(Host& host, const MonoidKernels& monoid, int64_t count, int64_t width);
  // In the caller's array, for a monoid of one field.
  Store(const MonoidKernels& monoid, void* data, int64_t width);

  States From(int64_t state) const { return {data_ + state * width_ * element_bytes_, plane_}; }
  Source AsSource() const { return {data_, plane_, width_, true, {}, 0, nullptr}; }
  Source AsSource(const Lists& lists) const {
    return {data_, plane_, width_, true, lists.values, lists.size(), nullptr};
  }
  // Writes these states and nothing else, so threads may share a store.
  void Write(int64_t state, States from, int64_t first, int64_t count) const;

 private:
  int fields_, element_bytes_;
  int64_t width_, plane_;
  char* data_;
};

// The monoids that one read of the data serves.
class Monoids {
 public:
  Monoids(std::initializer_list<MonoidKernels> monoids = {});

  // Returns the monoid's number. Reductions with the same monoid share it.
  int Add(const MonoidKernels& monoid);

  const std::vector<MonoidKernels>& all() const { return monoids_; }
  size_t size() const { return monoids_.size(); }
  const MonoidKernels& operator[](size_t at) const { return monoids_[at]; }
  // The first to run waits for memory, so it is the one with the most arithmetic to do meanwhile.
  size_t InTurn(size_t turn) const { return turn == 0 ? leader_ : turn == leader_ ? 0 : turn; }

 private:
  std::vector<MonoidKernels> monoids_;
  size_t leader_ = 0;
};

struct Bundle {
  int64_t first;
  Bounds bounds;
  const States* states;  // for each monoid
  int worker;
  int64_t following = 0;     // groups after these that the same worker takes next
  bool is_finished = false;  // its results are written, and it has no states
};

using Consumer = std::function<void(const Bundle&)>;

// How often a bundle's rows are read.
enum class Passes { kOne, kSeveral };

// How groups are dealt out.
struct Bundling {
  Bundling(const Host& host, int64_t groups, double entries, int64_t width, Passes passes);
  Bundling(const Host& host, const Groups& all, int64_t width, Passes passes)
      : Bundling(host, all.count, static_cast<double>(all.lengths.total), width, passes) {}

  // The bundles have no states yet.
  void Run(Host& host, const Groups& all, const Consumer& consume) const;

  int64_t groups, width;
  int64_t size;
  double cost;  // in elements
  int workers;
};

// The groups of more than `longest` entries, cut at multiples of that from their starts. The cuts
// do not depend on the number of threads, so neither do the bits of a result.
struct Pieces {
  Pieces(Host& host, const Groups& groups, int64_t longest);

  // Calls visit(number among the long groups, number in the bundle) for those in a bundle.
  template <class Visitor>
  void ForEachLongGroup(int64_t first, int64_t count, Visitor visit) const {
    auto group = std::lower_bound(long_groups.begin(), long_groups.end(), first);
    for (; group != long_groups.end() && *group < first + count; ++group) {
      visit(group - long_groups.begin(), *group - first);
    }
  }

  bool HasLongGroup(int64_t first, int64_t count) const {
    bool has_one = false;
    ForEachLongGroup(first, count, [&](auto...) { has_one = true; });
    return has_one;
  }

  std::vector<int64_t> long_groups;
  Groups entries;             // of each piece
  Groups by_group;            // the pieces of each long group
  int64_t* owners = nullptr;  // each piece's number among the long groups
};

FoldKernel KernelFor(const Source& source, const MonoidKernels& monoid, const Groups& groups);

// Reads each group's entries, whatever it shares with the others. Given `results`, most bundles may
// come finished.
void Fold(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
          const Bundling& bundling, const Consumer& consume, const Results& results = {});

// The same into one store for each monoid, from state `first` on.
void FoldInto(Host& host, const Source& source, const Groups& groups, const Monoids& monoids,
              const std::vector<Store>& stores, int64_t first = 0);

}  // namespace tps::cpu

#endif  // TPS_CPU_FOLD_H_
