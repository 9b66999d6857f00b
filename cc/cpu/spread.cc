// The backward pass: where the gradients go, and in how many steps.

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/bands.h"
#include "cc/cpu/gather_gradient.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/scatter.h"

namespace tps::cpu {
namespace {

class Backward {
 public:
  Backward(const Job& job, const std::vector<Upstream>& upstreams, const Gradients& gradients,
           Host& host)
      : job_(job),
        problem_(job.problem),
        upstreams_(upstreams),
        gradients_(gradients),
        host_(host),
        scope_(host),
        sequence_(Lower(job, host)),
        course_(host, job, sequence_),
        sum_(FindKernels(Reduction::kSum, problem_.dtype, false)),
        real_bytes_(sum_.message.element_bytes),
        writes_(ChooseWrites(job, sequence_.census())),
        uses_heads_(ShouldUseHeads(job)),
        picks_weights_(sequence_.positions && ShouldPickWeights(job)) {}

  // Returns how many columns fit the scratch at once. Unless that is all, it has done nothing.
  int64_t RunIfItFits() {
    if (const int64_t columns = course_.BandWidth(job_); columns < problem_.width) return columns;
    if (!gradients_.wants_x()) {
      IntoWeights();
    } else if (!problem_.gathers()) {
      writes_.rounds_last ? IntoRowsAndRound() : IntoRows(gradients_.x, false);
    } else if (ShouldSumMessages(job_, course_.census)) {
      MessagesIntoTable();
    } else {
      EntriesIntoTable();
    }
    return problem_.width;
  }

 private:
  std::vector<Sender> FoldSenders() const {
    std::vector<Sender> senders;
    for (const Upstream& upstream : upstreams_) {
      if (FamilyOf(upstream.reduction) != Family::kFold) continue;
      senders.push_back({KernelsFor(job_, upstream.reduction, problem_.dtype), upstream.data,
                         problem_.row_bytes()});
    }
    return senders;
  }

  void IntoWeights() {
    Sink sink;
    sink.weights = RoomForWeightGradients();
    for (const Sender& sender : FoldSenders()) Send(host_, sequence_, course_, {sender}, sink);
    PlaceWeightGradients(sink.weights);
  }

  void IntoRows(void* rows, bool holds_accumulators) {
    const uint64_t* kept = writes_.blanks ? sequence_.kept : nullptr;
    const Groups& groups = kept ? sequence_.in_positions : sequence_.groups;
    const Indices positions = kept ? Indices{} : sequence_.positions;
    const int64_t row_bytes =
        holds_accumulators ? problem_.width * real_bytes_ : problem_.row_bytes();
    const int64_t written =
        sequence_.is_disjoint() ? int64_t(groups.lengths.total) : sequence_.entries;
    if (writes_.starts_at_zero || (written < problem_.positions() && positions)) {
      Zero(host_, rows, problem_.positions() * row_bytes);
    } else if (written < problem_.positions() && groups.are_consecutive()) {
      const Span hull = groups.Hull();
      Zero(host_, rows, hull.start * row_bytes);
      Zero(host_, Advance(rows, hull.end * row_bytes),
           (problem_.positions() - hull.end) * row_bytes);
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
    const bool streams =
        !writes_.meets_twice && !kept && ShouldStream(rows, problem_.positions(), row_bytes);
    Into({rows, holds_accumulators, adds(), positions, nullptr, streams, 0, kept});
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

  // With the number of each entry's group or interval as its message.
  Edges EdgesOf(const Groups& groups) const {
    if (problem_.grouping() == Grouping::kIds) return EdgesByIds(problem_, host_);
    const IndexArray group_of(host_, sequence_.entries, groups.count);
    Bundling(host_, groups, 1, Passes::kOne).Run(host_, groups, [=](const Bundle& bundle) {
      const Bounds bounds = bundle.bounds;
      for (int64_t at = 0; at < bounds.count; ++at) {
        for (int64_t entry = bounds.starts[at]; entry < bounds.ends[at]; ++entry) {
          group_of.Set(entry, bundle.first + at);
        }
      }
    });
    return {sequence_.entries, sequence_.source.lookup, sequence_.positions, group_of};
  }

  // All entries of a group or interval have the same message, so none needs to be written out.
  void MessagesIntoTable() {
    const std::vector<Sender> senders = FoldSenders();
    const Groups& groups = course_.intervals ? *course_.intervals : sequence_.groups;
    std::vector<Term> terms;
    if (senders.size() == 1 && upstreams_[0].reduction == Reduction::kSum && !course_.intervals) {
      if (job_.wants_weights) IntoWeights();
      terms = {Term::OfRows(job_, upstreams_[0].data, groups.count, problem_.dtype)};
    } else {
      terms = uses_heads_ ? std::vector{TermOfHeads(senders[0])} : StoredTerms(senders, groups);
    }
    SumByRow(job_, EdgesOf(groups), terms, gradients_, host_);
  }

  // These two also write the weights' gradient.
  std::vector<Term> StoredTerms(const std::vector<Sender>& senders, const Groups& groups) {
    const std::vector<Store> messages = DisjointMessages(host_, sequence_, course_, senders);
    Sink sink;
    if (job_.wants_weights) sink.weights = RoomForWeightGradients();
    std::vector<Term> terms;
    for (size_t at = 0; at < senders.size(); ++at) {
      if (job_.wants_weights) {
        SendStored(host_, sequence_.source, groups, {senders[at]}, {messages[at]}, sink);
      }
      // With weights, the first fields of the messages are the rows of a weighted sum.
      terms.push_back(problem_.weighted() ? Term::OfRows(job_, messages[at].From(0).data,
                                                         groups.count, RealOf(problem_.dtype))
                                          : Term::Of(senders[at], messages[at]));
    }
    PlaceWeightGradients(sink.weights);
    return terms;
  }

  // The table needs only the factor of each column, and for attention the level of each head.
  Term TermOfHeads(const Sender& sender) {
    const int64_t groups = sequence_.groups.count, heads = problem_.heads;
    const bool attends = upstreams_[0].reduction == Reduction::kAttention;
    const Store factors(host_, sum_.message, groups, problem_.width);
    char* levels = attends ? host_.New<char>((groups * heads + kSlack) * real_bytes_) : nullptr;
    const Consumer keep = [&](const Bundle& bundle) {
      const States own = bundle.states[0];
      factors.Write(bundle.first, {Advance(own.data, attends * own.plane * real_bytes_)}, 0,
                    bundle.bounds.count);
      if (!attends) return;
      WithRowCopy(real_bytes_, [&](auto copy) {
        const int64_t step = problem_.head_width() * real_bytes_;
        for (int64_t at = 0; at < bundle.bounds.count * heads; ++at) {
          copy(Advance(own.data, at * step), levels + (bundle.first * heads + at) * real_bytes_);
        }
      });
    };
    if (job_.wants_weights) {
      Sink sink;
      sink.weights = RoomForWeightGradients();
      Send(host_, sequence_, course_, {sender}, sink, keep);
      PlaceWeightGradients(sink.weights);
    } else {
      ForEachMessage(host_, sequence_, course_, {sender}, keep);
    }
    return Term::OfRows(job_, factors.From(0).data, groups, RealOf(problem_.dtype), levels);
  }

  void EntriesIntoTable() {
    const Store entries(host_, sum_.message, sequence_.entries, problem_.width);
    void* data = entries.From(0).data;
    if (writes_.starts_at_zero) Zero(host_, data, sequence_.entries * problem_.width * real_bytes_);
    Into({data, true, adds(), {}, nullptr});
    SumByRow(job_, {sequence_.entries, sequence_.source.lookup, {}}, {Term::Of({sum_}, entries)},
             gradients_, host_);
  }

  void Into(Sink sink) {
    if (problem_.weighted()) sink.weights = RoomForWeightGradients();
    for (const Upstream& upstream : upstreams_) {
      switch (FamilyOf(upstream.reduction)) {
        case Family::kFold:
          break;  // they go together, below
        case Family::kPick:
          AddPicks(upstream, sink);
          break;
        case Family::kProduct:
          AddProducts(upstream, sink);
          break;
        case Family::kPlace:
        case Family::kCount:
          break;  // they have no gradient
      }
    }
    Send(host_, sequence_, course_, FoldSenders(), sink);
    PlaceWeightGradients(sink.weights);
  }

  // The kernels for heads overwrite it, and need none. The others always add to it.
  void* RoomForWeightGradients() {
    const int64_t bytes = WeightBytes(problem_);
    const bool is_direct = job_.wants_weights && !picks_weights_;
    const bool has_gaps = sequence_.groups.lengths.total < problem_.positions();
    if (job_.wants_weights && (has_gaps || !uses_heads_)) {
      Zero(host_, gradients_.weights, problem_.positions() * bytes);
    }
    if (is_direct || (uses_heads_ && !job_.wants_weights)) return gradients_.weights;
    void* by_entry = host_.New<char>(sequence_.entries * bytes);
    if (has_gaps || !uses_heads_) Zero(host_, by_entry, sequence_.entries * bytes);
    return by_entry;
  }

  void PlaceWeightGradients(const void* by_entry) {
    if (!job_.wants_weights || !picks_weights_) return;
    PlaceWeights(problem_, sequence_, by_entry, gradients_.weights, host_);
  }

  // The first or last row of a group is the sum of a range of one row.
  void AddPicks(const Upstream& upstream, const Sink& sink) {
    Sequence picks = sequence_;
    const Groups groups = sequence_.groups.WrittenOut(host_);
    picks.groups = FromSpans(host_, groups.count, [&](int64_t group) {
      const Span span = groups[group];
      if (span.size() == 0) return span;
      const int64_t entry = Picked(upstream.reduction, span.start, span.end);
      return Span{entry, entry + 1};
    });
    const Course course(host_, {problem_, {Reduction::kSum}, /*backward=*/true}, picks);
    Send(host_, picks, course, {{sum_, upstream.data, problem_.row_bytes()}}, sink);
  }

  void AddProducts(const Upstream& upstream, const Sink& sink) {
    const Kernels kernels = FindKernels(Reduction::kProd, problem_.dtype, false);
    const Groups& groups = sequence_.groups;
    Bundling bundling(host_, groups, problem_.width, Passes::kSeveral);
    if (!sequence_.is_disjoint()) bundling.workers = 1;  // groups that may share rows take turns
    const int64_t kept = groups.lengths.longest / kChunk * Least(problem_.width, kSlack);
    char* checkpoints = host_.New<char>(bundling.workers * kept * real_bytes_);
    bundling.Run(host_, groups, [&](const Bundle& bundle) {
      kernels.product_gradient(sequence_.source, bundle.bounds,
                               Advance(upstream.data, bundle.first * problem_.row_bytes()),
                               checkpoints + bundle.worker * kept * real_bytes_, sink);
    });
  }

  bool adds() const { return writes_.meets_twice && writes_.starts_at_zero; }

  const Job& job_;
  const Problem& problem_;
  const std::vector<Upstream>& upstreams_;
  const Gradients& gradients_;
  Host& host_;
  const Host::Scope scope_;
  const Sequence sequence_;
  const Course course_;
  const Kernels sum_;
  const int64_t real_bytes_;
  const Writes writes_;
  const bool uses_heads_, picks_weights_;
};

// The gradient of a plain sum over disjoint groups is a copy, so two 16-bit numbers can travel as
// one float32 and neither is converted.
bool CopiesPairs(const Problem& problem, const std::vector<Upstream>& upstreams) {
  return problem.dtype != RealOf(problem.dtype) && problem.width % 2 == 0 &&
         problem.grouping() != Grouping::kRanges && !problem.gathers() && !problem.weighted() &&
         upstreams.size() == 1 && upstreams[0].reduction == Reduction::kSum && upstreams[0].data;
}

}  // namespace

void Spread(const Problem& problem, const std::vector<Upstream>& upstreams,
            const Gradients& gradients, Host& host) {
  if (CopiesPairs(problem, upstreams)) {
    Problem pairs = problem;
    pairs.dtype = DType::kFloat32;
    pairs.width /= 2;
    return Spread(pairs, upstreams, gradients, host);
  }
  const bool is_dense = gradients.wants_x() && !gradients.allocate_rows;
  const int64_t x_bytes = is_dense ? problem.rows_of_x() * problem.row_bytes() : 0;
  const int64_t weights =
      problem.weighted() && gradients.wants_weights() ? problem.positions() * problem.heads : 0;
  const int64_t weights_bytes = weights * SizeOf(RealOf(problem.dtype));
  PreferHugePages(gradients.x, x_bytes);
  PreferHugePages(gradients.weights, weights_bytes);
  if (problem.all_groups() * problem.width == 0 || problem.rows == 0) {
    ValidateGrouping(problem);
    if (gradients.allocate_rows) gradients.allocate_rows(0);
    Zero(host, gradients.x, x_bytes);
    Zero(host, gradients.weights, weights_bytes);
    return;
  }
  Job job = {problem,
             {},
             /*backward=*/true,
             problem.weighted() && gradients.wants_weights(),
             gradients.wants_x()};
  for (const Upstream& upstream : upstreams) job.reductions.push_back(upstream.reduction);
  if (problem.heads > 1 && !ShouldUseHeads(job)) {
    const auto spread = [&](const Problem& head, const auto& given, const Gradients& own) {
      Spread(head, given, own, host);
    };
    return SpreadInBands(problem, upstreams, gradients, problem.head_width(), host, spread);
  }
  if (LookUnsorted(problem) && Take(ChooseStrategy(job, kUnsortedIds)) == Strategy::kScatter) {
    if (!problem.gathers()) return SpreadByIds(problem, upstreams[0], gradients.x, host);
    const Host::Scope scope(host);
    const Edges edges = EdgesByIds(problem, host);
    const void* messages = MessagesByIds(problem, upstreams[0], host);
    const Term term = Term::OfRows(job, messages, problem.all_groups(), problem.dtype);
    return SumByRow(job, edges, {term}, gradients, host);
  }
  const int64_t columns = Backward(job, upstreams, gradients, host).RunIfItFits();
  if (columns == problem.width) return;
  const auto spread = [&](const Problem& band, const auto& given, const Gradients& own) {
    Backward(job.Of(band), given, own, host).RunIfItFits();
  };
  SpreadInBands(problem, upstreams, gradients, columns, host, spread);
}

}  // namespace tps::cpu
