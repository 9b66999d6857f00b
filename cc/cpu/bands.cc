#include "cc/cpu/bands.h"

#include <cstring>

#include "cc/cpu/parallel.h"
#include "cc/cpu/probes.h"

namespace tps::cpu {
namespace {

// Its copies last as long as it does.
class Band {
 public:
  Band(const Problem& whole, int64_t first, int64_t columns, Host& host)
      : problem(whole), whole_(whole), host_(host), scope_(host), first_(first) {
    Take(Strategy::kBands);
    problem.width = Least(columns, whole.width - first);
    problem.x = Read(whole.x, whole.rows_of_x());
    if (whole.heads == 1) return;
    problem.heads = 1;
    // An empty gather may be null. Kernels would then expect a weight for each row of the table.
    if (whole.positions() == 0) return;
    void* weights = NewWeights();
    Copy(Advance(whole.weights, head() * real_bytes()), whole.heads, weights, 1, whole.positions(),
         real_bytes());
    problem.weights = weights;
  }

  void* NewWeights() const { return host_.New<char>(problem.positions() * real_bytes()); }

  void WriteHead(const void* own, void* whole) const {
    Copy(own, 1, Advance(whole, head() * real_bytes()), whole_.heads, problem.positions(),
         real_bytes());
  }

  void* New(int64_t rows, int64_t element_bytes) const {
    return host_.New<char>(rows * problem.width * element_bytes);
  }

  // Null stays null.
  const void* Read(const void* whole, int64_t rows) const {
    if (!whole) return nullptr;
    const int64_t bytes = SizeOf(problem.dtype);
    void* own = New(rows, bytes);
    Copy(Advance(whole, first_ * bytes), whole_.width, own, problem.width, rows, bytes);
    return own;
  }

  void Write(const void* own, void* whole, int64_t rows, int64_t bytes) const {
    Copy(own, problem.width, Advance(whole, first_ * bytes), whole_.width, rows, bytes);
  }

  Problem problem;

 private:
  int64_t head() const { return first_ / whole_.head_width(); }
  int64_t real_bytes() const { return SizeOf(RealOf(problem.dtype)); }

  void Copy(const void* from, int64_t from_width, void* to, int64_t to_width, int64_t rows,
            int64_t bytes) const {
    ParallelFor(host_, rows, Greatest(from_width, to_width), [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        std::memcpy(Advance(to, row * to_width * bytes), Advance(from, row * from_width * bytes),
                    Least(from_width, to_width) * bytes);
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
  for (int64_t first = 0; first < problem.width; first += columns) {
    const Band band(problem, first, columns, host);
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
  int64_t rows = is_sparse ? Least(problem.rows_of_x(), positions) : problem.rows_of_x();
  if (!gradients.wants_x()) rows = 0;
  SparseRows whole = {nullptr, gradients.x};
  for (int64_t first = 0; first < problem.width; first += columns) {
    const Band band(problem, first, columns, host);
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
    if (rows > 0) band.Write(own.x, whole.values, rows, bytes);
    const auto add = problem.dtype == DType::kFloat64 ? AddTo<double> : AddTo<float>;
    if (is_head) band.WriteHead(weights, gradients.weights);
    if (adds) add(gradients.weights, weights, positions, host);
  }
}

}  // namespace tps::cpu
