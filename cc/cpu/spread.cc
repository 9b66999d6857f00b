// The backward pass: where the gradients go, and in how many steps.

#include <cstring>

#include "cc/core/validation.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/bands.h"
#include "cc/cpu/gather_gradient.h"
#include "cc/cpu/groupings.h"
#include "cc/cpu/kernels/attention.h"
#include "cc/cpu/messages.h"
#include "cc/cpu/probes.h"
#include "cc/cpu/rows.h"
#include "cc/cpu/scatter.h"

namespace tps::cpu {
namespace {

// What all the steps of a backward pass read.
struct Pass {
  Pass(const Job& own_job, const std::vector<Upstream>& given, const Gradients& outputs, Host& lent)
      : job(own_job),
        problem(job.problem),
        upstreams(given),
        gradients(outputs),
        host(lent),
        scope(host),
        sequence(Lower(job, host)),
        course(host, job, sequence),
        sum(FindKernels(Reduction::kSum, problem.dtype, false)),
        writes(ChooseWrites(job, sequence.census())) {}

  int64_t real_bytes() const { return sum.message.element_bytes; }
  bool adds() const { return writes.meets_twice && writes.starts_at_zero; }

  std::vector<Sender> FoldSenders() const {
    std::vector<Sender> senders;
    for (const Upstream& upstream : upstreams) {
      if (FamilyOf(upstream.reduction) != Family::kFold) continue;
      senders.push_back(
          {KernelsFor(job, upstream.reduction, problem.dtype), upstream.data, problem.row_bytes()});
    }
    return senders;
  }

  const Job& job;
  const Problem& problem;
  const std::vector<Upstream>& upstreams;
  const Gradients& gradients;
  Host& host;
  const Host::Scope scope;
  const Sequence sequence;
  const Course course;
  const Kernels sum;
  const Writes writes;
};

// Calls send(sink) with room in the sink for the weights' gradient, and then puts that in its
// place. The kernels for heads overwrite the room, and can do without. The others always add to it.
void WithWeightGradients(const Pass& pass, Sink sink,
                         const std::function<void(const Sink&)>& send) {
  const Job& job = pass.job;
  const Sequence& sequence = pass.sequence;
  const bool uses_heads = ShouldUseHeads(job);
  if (!pass.problem.weighted() || (uses_heads && !job.wants_weights)) return send(sink);
  const int64_t bytes = WeightBytes(pass.problem), positions = pass.problem.positions();
  const bool starts_at_zero = !uses_heads || sequence.groups.lengths.total < positions;
  const bool is_direct = job.wants_weights && !(sequence.positions && ShouldPickWeights(job));
  void* out = pass.gradients.weights;
  const bool may_repeat_positions = pass.problem.by_group != nullptr;  // if the edges are foreign
  if (job.wants_weights && (starts_at_zero || may_repeat_positions)) {
    Zero(pass.host, out, positions * bytes);
  }
  const Host::Scope scope(pass.host);  // so that a table's gradient can reuse the room
  sink.weights = is_direct ? out : pass.host.New<char>(sequence.entries * bytes);
  if (!is_direct && starts_at_zero) Zero(pass.host, sink.weights, sequence.entries * bytes);
  send(sink);
  if (job.wants_weights && !is_direct)
    PlaceWeights(pass.problem, sequence, sink.weights, out, pass.host);
}

// The first or last row of a group is the sum of a range of one row.
void AddPicks(const Pass& pass, const Upstream& upstream, const Sink& sink) {
  Sequence picks = pass.sequence;
  const Groups groups = picks.groups.WrittenOut(pass.host);
  picks.groups = FromSpans(pass.host, groups.count, [&](int64_t group) {
    const Span span = groups[group];
    if (span.size() == 0) return span;
    const int64_t entry = Picked(upstream.reduction, span.start, span.end);
    return Span{entry, entry + 1};
  });
  const Course course(pass.host, {pass.problem, {Reduction::kSum}, /*backward=*/true}, picks);
  Send(pass.host, picks, course, {{pass.sum, upstream.data, pass.problem.row_bytes()}}, sink);
}

void AddProducts(const Pass& pass, const Upstream& upstream, const Sink& sink) {
  const Problem& problem = pass.problem;
  const Kernels kernels = FindKernels(Reduction::kProd, problem.dtype, false);
  const Groups& groups = pass.sequence.groups;
  Bundling bundling(pass.host, groups, problem.width, Passes::kSeveral);
  if (!pass.sequence.is_disjoint()) bundling.workers = 1;  // groups that may share rows take turns
  const int64_t bytes =
      groups.lengths.longest / kChunk * Least(problem.width, kSlack) * pass.real_bytes();
  char* checkpoints = pass.host.New<char>(bundling.workers * bytes);
  bundling.Run(pass.host, groups, [&](const Bundle& bundle) {
    kernels.product_gradient(pass.sequence.source, bundle.bounds,
                             Advance(upstream.data, bundle.first * problem.row_bytes()),
                             checkpoints + bundle.worker * bytes, sink);
  });
}

// Writes the gradient of each entry, and that of the weights.
void IntoEntries(const Pass& pass, const Sink& entries) {
  WithWeightGradients(pass, entries, [&](const Sink& sink) {
    for (const Upstream& upstream : pass.upstreams) {
      switch (FamilyOf(upstream.reduction)) {
        case Family::kFold:
          break;  // they go together, below
        case Family::kPick:
          AddPicks(pass, upstream, sink);
          break;
        case Family::kProduct:
          AddProducts(pass, upstream, sink);
          break;
        case Family::kPlace:
        case Family::kCount:
          break;  // they have no gradient
      }
    }
    Send(pass.host, pass.sequence, pass.course, pass.FoldSenders(), sink);
  });
}

// It also writes the weights' gradient.
Term TermOfAttention(const Pass& pass) {
  const Problem& problem = pass.problem;
  const Groups groups = pass.sequence.groups.WrittenOut(pass.host);
  const auto room = [&](int64_t each) {
    return pass.host.New<char>((groups.count * each + kSlack) * pass.real_bytes());
  };
  Attending out = {pass.upstreams[0].data, room(problem.width), room(problem.heads), nullptr};
  const AttentionKernel kernel = FindAttentionKernel(problem.dtype);
  const int64_t each = kGroupCost + (1 + pass.sequence.entries / groups.count) * problem.width;
  WithWeightGradients(pass, {}, [&](const Sink& sink) {
    out.of_logits = sink.weights;
    ParallelFor(pass.host, groups.count, each, [&](int64_t first, int64_t end) {
      kernel(pass.sequence.source, groups.Part(first, end - first), first, out);
    });
  });
  return Term::OfRows(pass.job, out.factors, groups.count, RealOf(problem.dtype), out.levels);
}

void IntoWeights(const Pass& pass) {
  if (ShouldAttendOnce(pass.job, pass.course.census)) return void(TermOfAttention(pass));
  WithWeightGradients(pass, {}, [&](const Sink& sink) {
    for (const Sender& sender : pass.FoldSenders())
      Send(pass.host, pass.sequence, pass.course, {sender}, sink);
  });
}

// For groups in ascending order that do not overlap.
void ZeroGaps(Host& host, const Groups& groups, int64_t positions, int64_t written,
              int64_t row_bytes, void* rows) {
  if (groups.are_consecutive()) {
    const Span hull = groups.Hull();
    Zero(host, rows, hull.start * row_bytes);
    Zero(host, Advance(rows, hull.end * row_bytes), (positions - hull.end) * row_bytes);
    return;
  }
  const int64_t each = CeilDivide(positions - written, groups.count);
  ParallelFor(host, groups.count + 1, CeilDivide<int64_t>(each * row_bytes, 4),
              [&](int64_t gap, int64_t last) {
                for (; gap < last; ++gap) {
                  const int64_t start = gap == 0 ? 0 : groups.ends[gap - 1];
                  const int64_t end = gap == groups.count ? positions : groups.starts[gap];
                  if (start < end)
                    std::memset(Advance(rows, start * row_bytes), 0, (end - start) * row_bytes);
                }
              });
}

void IntoRows(const Pass& pass, void* rows, bool holds_accumulators) {
  const Sequence& sequence = pass.sequence;
  const int64_t all = pass.problem.positions();
  const uint64_t* kept = pass.writes.blanks ? sequence.kept : nullptr;
  const Groups& groups = kept ? sequence.in_positions : sequence.groups;
  const Indices positions = kept ? Indices{} : sequence.positions;
  const int64_t row_bytes =
      holds_accumulators ? pass.problem.width * pass.real_bytes() : pass.problem.row_bytes();
  const int64_t written = sequence.is_disjoint() ? int64_t(groups.lengths.total) : sequence.entries;
  if (pass.writes.starts_at_zero || (written < all && positions)) {
    Zero(pass.host, rows, all * row_bytes);
  } else if (written < all) {
    ZeroGaps(pass.host, groups, all, written, row_bytes, rows);
  }
  Sink sink = {rows, holds_accumulators, pass.adds(), positions, nullptr, false, 0, kept};
  if (!pass.writes.meets_twice && !kept) {
    sink.streams = ShouldStream(rows, all, row_bytes);
    sink.is_large = !ShouldUseHeads(pass.job) && IsLargeOutput(all, row_bytes);
  }
  IntoEntries(pass, sink);
}

// 16-bit gradients are added up in float32.
void IntoRowsAndRound(const Pass& pass) {
  const int64_t size = pass.problem.positions() * pass.problem.width;
  float* totals = pass.host.New<float>(size);
  IntoRows(pass, totals, true);
  ParallelFor(pass.host, size, 1, [&](int64_t begin, int64_t end) {
    pass.sum.round(totals + begin, end - begin, Advance(pass.gradients.x, begin * sizeof(Float16)));
  });
}

// This and the next also write the weights' gradient.
std::vector<Term> StoredTerms(const Pass& pass, const std::vector<Sender>& senders,
                              const Groups& groups) {
  const std::vector<Store> messages =
      DisjointMessages(pass.host, pass.sequence, pass.course, senders);
  const auto to_weights = [&](const Sink& sink) {
    for (size_t at = 0; at < senders.size(); ++at) {
      SendStored(pass.host, pass.sequence.source, groups, {senders[at]}, {messages[at]}, sink);
    }
  };
  if (pass.job.wants_weights) WithWeightGradients(pass, {}, to_weights);
  std::vector<Term> terms;
  for (size_t at = 0; at < senders.size(); ++at) {
    // Each upstream is a sender here. Linear messages start with the rows of a sum.
    terms.push_back(IsLinear(pass.upstreams[at].reduction)
                        ? Term::OfRows(pass.job, messages[at].From(0).data, groups.count,
                                       RealOf(pass.problem.dtype))
                        : Term::Of(senders[at], messages[at]));
  }
  return terms;
}

// The table needs only the factor of each column, and for attention the level of each head.
Term TermOfHeads(const Pass& pass, const Sender& sender) {
  const Problem& problem = pass.problem;
  const int64_t groups = pass.sequence.groups.count, heads = problem.heads,
                bytes = pass.real_bytes();
  const bool attends = pass.upstreams[0].reduction == Reduction::kAttention;
  const Store factors(pass.host, pass.sum.message, groups, problem.width);
  char* levels = attends ? pass.host.New<char>((groups * heads + kSlack) * bytes) : nullptr;
  const Consumer keep = [&](const Bundle& bundle) {
    const States own = bundle.states[0];
    factors.Write(bundle.first, {Advance(own.data, attends * own.plane * bytes)}, 0,
                  bundle.bounds.count);
    if (!attends) return;
    WithRowCopy(bytes, [&](auto copy) {
      const int64_t step = problem.head_width() * bytes;
      for (int64_t at = 0; at < bundle.bounds.count * heads; ++at) {
        copy(Advance(own.data, at * step), levels + (bundle.first * heads + at) * bytes);
      }
    });
  };
  if (pass.job.wants_weights) {
    WithWeightGradients(pass, {}, [&](const Sink& sink) {
      Send(pass.host, pass.sequence, pass.course, {sender}, sink, keep);
    });
  } else {
    ForEachMessage(pass.host, pass.sequence, pass.course, {sender}, keep);
  }
  return Term::OfRows(pass.job, factors.From(0).data, groups, RealOf(problem.dtype), levels);
}

// All entries of a group or interval have the same message, so none needs to be written out.
void MessagesIntoTable(const Pass& pass) {
  const std::vector<Sender> senders = pass.FoldSenders();
  const std::optional<Groups>& intervals = pass.course.intervals;
  const Groups& groups = intervals ? *intervals : pass.sequence.groups;
  const Upstream& upstream = pass.upstreams[0];
  std::vector<Term> terms;
  if (senders.size() == 1 && upstream.reduction == Reduction::kSum && !intervals) {
    if (pass.job.wants_weights) IntoWeights(pass);
    terms = {Term::OfRows(pass.job, upstream.data, groups.count, pass.problem.dtype)};
  } else if (ShouldAttendOnce(pass.job, pass.course.census)) {
    terms = {TermOfAttention(pass)};
  } else if (ShouldUseHeads(pass.job)) {
    terms = {TermOfHeads(pass, senders[0])};
  } else {
    terms = StoredTerms(pass, senders, groups);
  }
  if (pass.problem.grouping() == Grouping::kIds)
    return SumByIds(pass.job, terms, pass.gradients, pass.host);
  const Readers readers = ReadersInGroups(pass.problem, pass.sequence, groups, pass.host);
  SumByRow(pass.job, readers, terms, pass.gradients, pass.host);
}

void EntriesIntoTable(const Pass& pass) {
  const int64_t count = pass.sequence.entries, width = pass.problem.width;
  const Store entries(pass.host, pass.sum.message, count, width);
  void* data = entries.From(0).data;
  if (pass.writes.starts_at_zero) Zero(pass.host, data, count * width * pass.real_bytes());
  IntoEntries(pass, {data, true, pass.adds(), {}, nullptr});
  const Readers readers = ReadersOf(pass.problem, {count, pass.sequence.source.lookup, {}},
                                    /*keeps_positions=*/false, pass.host);
  Problem unweighted = pass.problem;
  unweighted.signature.weights.reset();
  unweighted.weights = nullptr;
  const Term term = Term::OfRows(pass.job.Of(unweighted), data, count, RealOf(unweighted.dtype));
  SumByRow(pass.job, readers, {term}, pass.gradients, pass.host);
}

// Returns how many columns fit the scratch at once. Unless that is all, it has done nothing.
int64_t SpreadIfItFits(const Job& job, const std::vector<Upstream>& upstreams,
                       const Gradients& gradients, Host& host) {
  const Pass pass(job, upstreams, gradients, host);
  const int64_t width = job.problem.width;
  if (const int64_t columns = pass.course.BandWidth(job); columns < width) return columns;
  if (!gradients.wants_x()) {
    IntoWeights(pass);
  } else if (LookUnsorted(job.problem) && ShouldSendByIds(job)) {
    const std::vector<Sender> senders = pass.FoldSenders();
    const Store messages = DisjointMessages(host, pass.sequence, pass.course, senders)[0];
    SendByIds(job.problem, senders[0].kernels, messages.From(0), 0, gradients.x, host);
  } else if (!job.problem.gathers()) {
    pass.writes.rounds_last ? IntoRowsAndRound(pass) : IntoRows(pass, gradients.x, false);
  } else if (ShouldSumMessages(job, pass.course.census)) {
    MessagesIntoTable(pass);
  } else {
    EntriesIntoTable(pass);
  }
  return width;
}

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
  // A gathered sum has no use for the groups, even if the ids are sorted.
  const bool sums_edges = problem.gathers() && problem.grouping() == Grouping::kIds &&
                          job.reductions[0] == Reduction::kSum &&
                          ChooseStrategy(job, kUnsortedIds) == Strategy::kScatter;
  if ((sums_edges || LookUnsorted(problem)) &&
      Take(ChooseStrategy(job, kUnsortedIds)) == Strategy::kScatter) {
    if (!problem.gathers()) return SpreadByIds(problem, upstreams[0], gradients.x, host);
    const Host::Scope scope(host);
    const void* messages = MessagesByIds(problem, upstreams[0], host);
    const Term term = Term::OfRows(job, messages, problem.all_groups(), problem.dtype);
    return SumByIds(job, {term}, gradients, host);
  }
  const int64_t columns = SpreadIfItFits(job, upstreams, gradients, host);
  if (columns == problem.width) return;
  const auto spread = [&](const Problem& band, const auto& given, const Gradients& own) {
    SpreadIfItFits(job.Of(band), given, own, host);
  };
  SpreadInBands(problem, upstreams, gradients, columns, host, spread);
}

}  // namespace tps::cpu
