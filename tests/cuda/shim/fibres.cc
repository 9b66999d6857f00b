// Runs a grid one warp at a time, with a fibre for each lane. Warps, and the lanes between two
// shuffles, run in a new random order at each launch, so a result that depends on the order
// changes from run to run. There is no shared memory and no barrier: the kernels use neither.

#include <cuda_runtime.h>
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

namespace shim {
namespace {

constexpr unsigned kLanes = 32;
constexpr size_t kStackBytes = 256 << 10;
constexpr char kDiverged[] = "a warp diverged at a shuffle";

struct Fibre {
  void* resume[5];
  const void* stack;
  size_t stack_bytes;
};

struct Lane : Fibre {
  bool is_waiting;
  unsigned delta;
  uint64_t offered, received;
};

Fibre scheduler;
Lane lanes[kLanes];
Lane* running;
const std::function<void()>* current_thread;
std::mt19937 order(1);

[[noreturn]] void Abort(const char* reason) {
  std::fprintf(stderr, "CUDA shim: %s\n", reason);
  std::abort();
}

// The builtin jumps make no system call, unlike swapcontext, which would be most of the time.
__attribute__((noinline, no_sanitize_address)) void Jump(Fibre& to) {
  __builtin_longjmp(to.resume, 1);
}

__attribute__((noinline, no_sanitize_address)) void Switch(Fibre& from, Fibre& to,
                                                           ucontext_t* first_time = nullptr) {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__builtin_setjmp(from.resume) == 0) {
    if (first_time) setcontext(first_time);
    Jump(to);
  }
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Serve() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  for (;;) {
    Switch(*running, scheduler);
    (*current_thread)();
  }
}

void StartLanes() {
  for (Lane& lane : lanes) {
    ucontext_t context;
    getcontext(&context);
    lane.stack = context.uc_stack.ss_sp = std::malloc(kStackBytes);
    lane.stack_bytes = context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, Serve, 0);
    running = &lane;
    Switch(scheduler, lane, &context);
  }
}

void RunWarp(unsigned first_thread) {
  for (unsigned round = 0;; ++round) {
    const unsigned scramble = order() % kLanes;
    const Lane& leader = lanes[scramble];
    for (unsigned turn = 0; turn < kLanes; ++turn) {
      threadIdx.x = first_thread + (turn ^ scramble);
      // If the first lane has ended without a shuffle so must the others, and they need no fibre.
      if (round == 0 && turn > 0 && !leader.is_waiting) {
        running = nullptr;
        (*current_thread)();
        continue;
      }
      running = &lanes[turn ^ scramble];
      running->is_waiting = false;
      Switch(scheduler, *running);
      if (running->is_waiting != leader.is_waiting) Abort(kDiverged);
      if (leader.is_waiting && running->delta != leader.delta) Abort(kDiverged);
    }
    if (!leader.is_waiting) return;
    uint64_t votes = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) votes |= (lanes[lane].offered & 1) << lane;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const unsigned from = leader.delta < kLanes - lane ? lane + leader.delta : lane;
      lanes[lane].received = leader.delta == kBallot ? votes : lanes[from].offered;
    }
  }
}

}  // namespace

uint64_t Exchange(unsigned mask, uint64_t bits, unsigned delta) {
  if (mask != 0xffffffff) Abort("only whole warps may shuffle");
  if (!running) Abort(kDiverged);
  Lane& lane = *running;
  lane.is_waiting = true;
  lane.offered = bits;
  lane.delta = delta;
  Switch(lane, scheduler);
  return lane.received;
}

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  if (threads % kLanes != 0) Abort("a block must be whole warps");
  if (!lanes[0].stack) StartLanes();
  current_thread = &thread;
  gridDim.x = blocks;
  const unsigned warps_per_block = threads / kLanes;
  std::vector<unsigned> warps(blocks * warps_per_block);
  std::iota(warps.begin(), warps.end(), 0);
  std::shuffle(warps.begin(), warps.end(), order);
  for (const unsigned warp : warps) {
    blockIdx.x = warp / warps_per_block;
    RunWarp(warp % warps_per_block * kLanes);
  }
}

}  // namespace shim
