// From upstream gradients to the messages of groups.

#ifndef TPS_CPU_SENDERS_H_
#define TPS_CPU_SENDERS_H_

#include <vector>

#include "cc/cpu/overlap.h"

namespace tps::cpu {

// One reduction's upstream gradient.
struct Sender {
  Kernels kernels;
  const void* upstream = nullptr;
  int64_t row_bytes = 0;
};

// Works out the messages of several senders, a bundle at a time.
class Seeder {
 public:
  Seeder(Host& host, const std::vector<Sender>& senders, const Bundling& bundling);

  // The monoids whose states a bundle must have.
  const Monoids& summaries() const { return summaries_; }
  // The same bundle, with each sender's messages as its states.
  Bundle Seed(const Bundle& bundle);

 private:
  const std::vector<Sender>& senders_;
  int64_t groups_, width_;
  Monoids summaries_;
  std::vector<int> summary_of_;
  std::vector<States> rooms_;     // for each worker and sender
  std::vector<States> messages_;  // the same, but the workers' are a cache line apart
};

// Passes on all bundles of groups, with each sender's messages as their states.
void ForEachMessage(Host& host, const Sequence& sequence, const Course& course,
                    const std::vector<Sender>& senders, const Consumer& consume);

// For each sender, a store with room for so many messages.
std::vector<Store> StoresFor(Host& host, const std::vector<Sender>& senders, int64_t count,
                             int64_t width);

// A consumer that keeps each bundle in such stores.
Consumer KeepIn(const std::vector<Store>& stores);

}  // namespace tps::cpu

#endif  // TPS_CPU_SENDERS_H_
