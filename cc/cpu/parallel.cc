#include "cc/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

// Each worker starts on a stretch of its own, so that it streams through memory and no two fault on
// the same huge page. Then it helps with the others' stretches.
class Loop {
 public:
  Loop(int workers, int64_t count, int64_t claims,
       const std::function<void(int64_t, int64_t, int)>& body)
      : stretches_(workers),
        claim_(std::max<int64_t>(count / (workers * claims), 1)),
        unfinished_(count),
        body_(body) {
    for (int worker = 0; worker < workers; ++worker) {
      stretches_[worker].next = count * worker / workers;
      stretches_[worker].end = count * (worker + 1) / workers;
    }
  }

  void Work(int worker) {
    for (size_t turn = 0; turn < stretches_.size(); ++turn) {
      Stretch& stretch = stretches_[(worker + turn) % stretches_.size()];
      for (int64_t begin; (begin = stretch.next.fetch_add(claim_)) < stretch.end;) {
        const int64_t end = std::min(begin + claim_, stretch.end);
        body_(begin, end, worker);
        unfinished_ -= end - begin;  // which also fences streamed stores
      }
    }
  }

  // All that is left is in the hands of running threads, so this is short and cannot deadlock.
  void Wait() const {
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  struct alignas(64) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::vector<Stretch> stretches_;
  const int64_t claim_;
  std::atomic<int64_t> unfinished_;
  const std::function<void(int64_t, int64_t, int)>& body_;
};

}  // namespace

int WorkersFor(const Host& host, double elements) {
  return static_cast<int>(
      std::clamp<double>(elements / tuning.elements_per_worker, 1, std::max(host.threads(), 1)));
}

void Share(Host& host, int workers, int64_t count,
           const std::function<void(int64_t, int64_t, int)>& body, double elements) {
  if (count == 0) return;
  workers = static_cast<int>(std::min<int64_t>(workers, count));
  if (workers == 1) return body(0, count, 0);
  const double shares = std::max(elements / tuning.elements_per_worker / workers, 1.0);
  const double claims = std::min<double>(kFewestClaimsPerWorker * shares, kMostClaimsPerWorker);
  const auto loop = std::make_shared<Loop>(workers, count, static_cast<int64_t>(claims), body);
  for (int worker = 1; worker < workers; ++worker) {
    host.Schedule([loop, worker] { loop->Work(worker); });
  }
  loop->Work(0);
  loop->Wait();
}

void Zero(Host& host, void* data, int64_t bytes) {
  Share(host, WorkersFor(host, bytes / 8.0), bytes, [data](int64_t begin, int64_t end, int) {
    std::memset(Advance(data, begin), 0, end - begin);
  });
}

}  // namespace tps::cpu
