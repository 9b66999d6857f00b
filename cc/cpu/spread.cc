// The backward pass: where the gradients go, and in how many steps.

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/gather_gradient.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/scatter.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

bool SendsMessages(const Upstream& upstream) {
  return upstream.reduction != Reduction::kProd && !PicksOneRow(upstream.reduction);
}

class Backward {
 public:
  Backward(const Problem& problem, const std::vector<Upstream>& upstreams,
           const Gradients& gradients, Host& host)
      : problem_(problem),
        upstreams_(upstreams),
        gradients_(gradients),
        host_(host),
        sequence_(Lower(problem, /*backward=*/true, host)),
        sum_(FindKernels(Reduction::kSum, problem.dtype, false)),
        real_bytes_(sum_.message.element_bytes),
        only_adds_(!std::all_of(upstreams.begin(), upstreams.end(), SendsMessages)) {}

  void Run() {
    const Upstream& first = upstreams_[0];
    if (!problem_.gathers()) {
      is_one_step() || real_bytes_ == SizeOf(problem_.dtype) ? IntoRows(gradients_.x, false)
                                                             : IntoRowsAndRound();
    } else if (is_one_step() && IsLinear(first.reduction) && !problem_.weighted() &&
               sequence_.ordered) {
      MessagesIntoTable(SenderOf(first.reduction, first.data));
    } else {
      EntriesIntoTable();
    }
  }

 private:
  bool is_one_step() const { return upstreams_.size() == 1 && !only_adds_; }

  Sender SenderOf(Reduction reduction, const void* upstream) const {
    return {FindKernels(reduction, problem_.dtype, problem_.weighted()), upstream,
            problem_.row_bytes()};
  }

  void IntoRows(void* rows, bool holds_accumulators) {
    const Groups& groups = sequence_.groups;
    const int64_t row_bytes =
        holds_accumulators ? problem_.width * real_bytes_ : problem_.row_bytes();
    const int64_t written = sequence_.ordered ? int64_t(groups.census.total) : sequence_.entries;
    if (only_adds_ || (written < problem_.positions() && sequence_.positions)) {
      Zero(host_, rows, problem_.positions() * row_bytes);
    } else if (written < problem_.positions()) {
      const int64_t each = CeilDivide(problem_.positions() - written, groups.count);
      ParallelFor(host_, groups.count + 1, each * problem_.width, [&](int64_t gap, int64_t last) {
        for (; gap < last; ++gap) {
          const int64_t start = gap == 0 ? 0 : groups.ends[gap - 1];
          const int64_t end = gap == groups.count ? problem_.positions() : groups.starts[gap];
          if (start < end)
            std::memset(Advance(rows, start * row_bytes), 0, (end - start) * row_bytes);
        }
      });
    }
    const bool streams = is_one_step() && ShouldStream(rows, problem_.positions(), row_bytes);
    Into({rows, holds_accumulators, only_adds_, sequence_.positions, nullptr, streams});
  }

  // 16-bit gradients are added up in float32.
  void IntoRowsAndRound() {
    const int64_t size = problem_.positions() * problem_.width;
    float* totals = host_.New<float>(size);
    IntoRows(totals, true);
    ParallelFor(host_, size, 1, [&](int64_t begin, int64_t end) {
      sum_.round(totals + begin, end - begin, Advance(gradients_.x, begin * sizeof(Float16)));
    });
  }

  // All entries of a group have the same gradient, so none needs to be written out.
  void MessagesIntoTable(const Sender& sender) {
    const Groups& groups = sequence_.groups;
    const Store messages(host_, sum_.message, groups.count, problem_.width);
    int64_t* group_of = host_.New<int64_t>(sequence_.entries);
    sender.SeedAll(host_, groups, problem_.width, [&](const Batch& batch) {
      messages.Write(batch.first, *batch.states, 0, batch.bounds.count);
      for (int64_t group = batch.first; group < batch.first + batch.bounds.count; ++group) {
        std::fill(group_of + groups.starts[group], group_of + groups.ends[group], group);
      }
    });
    SumByRow(problem_, sequence_, messages, group_of, gradients_, host_);
  }

  void EntriesIntoTable() {
    const Store entries(host_, sum_.message, sequence_.entries, problem_.width);
    void* data = entries.From(0).data;
    if (only_adds_) Zero(host_, data, sequence_.entries * problem_.width * real_bytes_);
    Into({data, true, only_adds_, nullptr, nullptr});
    SumByRow(problem_, sequence_, entries, nullptr, gradients_, host_);
  }

  void Into(Sink sink) {
    if (problem_.weighted()) sink.weights = ZeroedWeightGradients();
    std::vector<Sender> senders;
    for (const Upstream& upstream : upstreams_) {
      if (SendsMessages(upstream)) senders.push_back(SenderOf(upstream.reduction, upstream.data));
      if (PicksOneRow(upstream.reduction)) AddPicks(upstream, sink);
      if (upstream.reduction == Reduction::kProd) AddProducts(upstream, sink);
    }
    Send(host_, sequence_, senders, sink);
    if (problem_.weighted() && sequence_.positions) PlaceWeightGradients(sink.weights);
  }

  void* ZeroedWeightGradients() {
    Zero(host_, gradients_.weights, problem_.positions() * real_bytes_);
    if (!sequence_.positions) return gradients_.weights;
    void* by_entry = host_.New<char>(sequence_.entries * real_bytes_);
    Zero(host_, by_entry, sequence_.entries * real_bytes_);
    return by_entry;
  }

  void PlaceWeightGradients(const void* by_entry) {
    ParallelFor(host_, sequence_.entries, 8, [&](int64_t entry, int64_t end) {
      for (; entry < end; ++entry) {
        std::memcpy(Advance(gradients_.weights, sequence_.positions[entry] * real_bytes_),
                    Advance(by_entry, entry * real_bytes_), real_bytes_);
      }
    });
  }

  // The first or last row of a group is the sum of a range of one row.
  void AddPicks(const Upstream& upstream, const Sink& sink) {
    Sequence picks = sequence_;
    picks.groups = FromSpans(host_, picks.groups.count, [&](int64_t group) {
      const Span span = sequence_.groups[group];
      const int64_t size = Least<int64_t>(span.size(), 1);
      const int64_t start = upstream.reduction == Reduction::kFirst ? span.start : span.end - size;
      return Span{start, start + size};
    });
    Send(host_, picks, {SenderOf(Reduction::kSum, upstream.data)}, sink);
  }

  void AddProducts(const Upstream& upstream, const Sink& sink) {
    const Kernels kernels = FindKernels(Reduction::kProd, problem_.dtype, false);
    const Groups& groups = sequence_.groups;
    const int64_t size = CheckedProduct(sequence_.entries, problem_.width);
    void* prefixes = host_.New<char>(size * real_bytes_);
    // Groups that may share rows take turns.
    const int workers = sequence_.ordered ? WorkersFor(host_, 4.0 * size) : 1;
    Share(host_, workers, groups.count, [&](int64_t first, int64_t end, int) {
      kernels.product_gradient(sequence_.source, groups.Slice(first, end - first),
                               Advance(upstream.data, first * problem_.row_bytes()), prefixes,
                               sink);
    });
  }

  const Problem& problem_;
  const std::vector<Upstream>& upstreams_;
  const Gradients& gradients_;
  Host& host_;
  const Sequence sequence_;
  const Kernels sum_;
  const int64_t real_bytes_;
  // Some reduction skips entries or meets them twice, so all add to a sink that starts at zero.
  const bool only_adds_;
};

}  // namespace

void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Host& host) {
  const int64_t x_bytes = gradients.allocate_rows ? 0 : problem.rows_of_x() * problem.row_bytes();
  PreferHugePages(gradients.x, x_bytes);
  if (problem.all_groups() * problem.width == 0 || problem.rows == 0) {
    ValidateGrouping(problem);
    if (gradients.allocate_rows) gradients.allocate_rows(0);
    Zero(host, gradients.x, x_bytes);
    if (problem.weighted()) {
      Zero(host, gradients.weights, problem.positions() * SizeOf(RealOf(problem.dtype)));
    }
  } else if (!SpreadByIds(problem, upstreams, gradients, host)) {
    Backward(problem, upstreams, gradients, host).Run();
  }
}

}  // namespace tps::cpu
