#include "cc/cpu/bands.h"

#include <cstring>

#include "cc/cpu/probes.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/transpose.h"

namespace tps::cpu {
namespace {

// The rows of x that bands copy. Of a table with more rows than the gather, those are only the ones
// that some group holds, and the gather then counts in them.
struct UsedRows {
  UsedRows(const Problem& whole, Host& host) : problem(whole) {
    const int64_t positions = whole.positions();
    if (whole.rows_of_x() <= positions) return;
    Problem plain = whole;
    plain.signature.weights.reset();
    plain.by_group = nullptr;  // its positions would not be checked
    const Sequence sequence = Lower({plain, {Reduction::kCount}, /*backward=*/false}, host);
    const Readers readers = Transpose(sequence.source.lookup, sequence.positions, sequence.entries,
                                      whole.rows_of_x(), positions, host);
    const Groups lists = readers.lists.groups.WrittenOut(host);
    const IndexArray gather(host, positions, positions);
    ParallelFor(host, lists.count, kGroupCost, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        for (int64_t at = lists.starts[row]; at < lists.ends[row]; ++at) {
          gather.Set(readers.lists.values[at], row);
        }
      }
    });
    rows = {readers.rows, true};
    problem.signature.x[0] = lists.count;
    problem.gather = gather;
    problem.by_group = problem.by_row = nullptr;
  }

  Problem problem;  // its x is still the whole table
  Indices rows;     // unless they are all
};

// Rows of `width` elements, of which `lookup` may pick some.
template <class Void>
struct Rows {
  auto* At(int64_t row, int64_t bytes) const {
    return Advance(data, lookup.Map(row) * width * bytes);
  }

  Void* data;
  int64_t width;
  Indices lookup = {};
};

// Its copies last as long as it does.
class Band {
 public:
  Band(const UsedRows& used, int64_t first, int64_t columns, Host& host)
      : problem(used.problem), whole_(used.problem), host_(host), scope_(host), first_(first) {
    Take(Strategy::kBands);
    const Problem& whole = whole_;
    problem.width = Least(columns, whole.width - first);
    problem.x = Read(whole.x, whole.rows_of_x(), used.rows);
    if (whole.heads == 1) return;
    problem.heads = 1;
    // An empty gather may be null. Kernels would then expect a weight for each row of the table.
    if (whole.positions() == 0) return;
    void* weights = NewWeights();
    Copy({Advance(whole.weights, head() * real_bytes()), whole.heads}, {weights, 1},
         whole.positions(), real_bytes());
    problem.weights = weights;
  }

  void* NewWeights() const { return host_.New<char>(problem.positions() * real_bytes()); }

  void WriteHead(const void* own, void* whole) const {
    Copy({own, 1}, {Advance(whole, head() * real_bytes()), whole_.heads}, problem.positions(),
         real_bytes());
  }

  void* New(int64_t rows, int64_t element_bytes) const {
    return host_.New<char>(rows * problem.width * element_bytes);
  }

  // Null stays null.
  const void* Read(const void* whole, int64_t rows, Indices lookup = {}) const {
    if (!whole) return nullptr;
    const int64_t bytes = SizeOf(problem.dtype);
    void* own = New(rows, bytes);
    Copy({Advance(whole, first_ * bytes), whole_.width, lookup}, {own, problem.width}, rows, bytes);
    return own;
  }

  void Write(const void* own, void* whole, int64_t rows, int64_t bytes, Indices lookup = {}) const {
    Copy({own, problem.width}, {Advance(whole, first_ * bytes), whole_.width, lookup}, rows, bytes);
  }

  Problem problem;

 private:
  int64_t head() const { return first_ / whole_.head_width(); }
  int64_t real_bytes() const { return SizeOf(RealOf(problem.dtype)); }

  void Copy(Rows<const void> from, Rows<void> to, int64_t rows, int64_t bytes) const {
    ParallelFor(host_, rows, Greatest(from.width, to.width), [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        std::memcpy(to.At(row, bytes), from.At(row, bytes), Least(from.width, to.width) * bytes);
      }
    });
  }

  const Problem& whole_;
  Host& host_;
  const Host::Scope scope_;
  int64_t first_;
};

template <class Real>
void AddTo(void* totals, const void* terms, int64_t count, Host& host) {
  ParallelFor(host, count, 1, [=](int64_t at, int64_t end) {
    for (; at < end; ++at) static_cast<Real*>(totals)[at] += static_cast<const Real*>(terms)[at];
  });
}

}  // namespace

void PoolInBands(const Problem& problem, const std::vector<Result>& results, int64_t columns,
                 Host& host, const PoolBand& pool) {
  const int64_t groups = problem.all_groups();
  const UsedRows used(problem, host);
  for (int64_t first = 0; first < problem.width; first += columns) {
    const Band band(used, first, columns, host);
    std::vector<Result> own = results;
    for (Result& result : own) result.data = band.New(groups, problem.BytesOf(result.reduction));
    pool(band.problem, own);
    for (size_t at = 0; at < own.size(); ++at) {
      band.Write(own[at].data, results[at].data, groups, problem.BytesOf(own[at].reduction));
    }
  }
}

void SpreadInBands(const Problem& problem, const std::vector<Upstream>& upstreams,
                   const Gradients& gradients, int64_t columns, Host& host,
                   const SpreadBand& spread) {
  const int64_t positions = problem.positions(), bytes = SizeOf(problem.dtype);
  const bool is_sparse = static_cast<bool>(gradients.allocate_rows);
  const UsedRows used(problem, host);
  int64_t rows = gradients.wants_x() ? used.problem.rows_of_x() : 0;
  const Indices places = is_sparse ? Indices{} : used.rows;
  if (places && gradients.wants_x())
    Zero(host, gradients.x, problem.rows_of_x() * problem.row_bytes());
  SparseRows whole = {nullptr, gradients.x};
  for (int64_t first = 0; first < problem.width; first += columns) {
    const Band band(used, first, columns, host);
    std::vector<Upstream> given = upstreams;
    for (Upstream& upstream : given) upstream.data = band.Read(upstream.data, problem.all_groups());
    // Every column adds to the gradient of its row's weight.
    const bool has_weights = problem.weighted() && gradients.wants_weights();
    const bool is_head = has_weights && problem.heads > 1;
    const bool adds = has_weights && !is_head && first > 0;
    void* weights = adds || is_head ? band.NewWeights() : gradients.weights;
    Gradients own = {band.New(rows, bytes), weights, nullptr, gradients.wanted};
    if (is_sparse) {
      // Every band finds the same rows.
      own.allocate_rows = [&](int64_t count) {
        if (first == 0) whole = gradients.allocate_rows(rows = count);
        return SparseRows{whole.rows, own.x};
      };
    }
    spread(band.problem, given, own);
    if (rows > 0) band.Write(own.x, whole.values, rows, bytes, places);
    const auto add = problem.dtype == DType::kFloat64 ? AddTo<double> : AddTo<float>;
    if (is_head) band.WriteHead(weights, gradients.weights);
    if (adds) add(gradients.weights, weights, positions, host);
  }
  for (int64_t at = 0; is_sparse && at < rows; ++at) whole.rows[at] = used.rows.Map(whole.rows[at]);
}

}  // namespace tps::cpu
