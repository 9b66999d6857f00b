// Select on a seeded random problem, against a stable sort of each group.

#ifndef TPS_TESTS_CORE_SELECTION_H_
#define TPS_TESTS_CORE_SELECTION_H_

#include <random>

#include "cc/core/error.h"
#include "cc/cpu/select.h"
#include "cc/cpu/tuning.h"
#include "tests/core/oracle.h"

namespace tps::test {

class SelectionCase {
 public:
  explicit SelectionCase(int64_t seed) : generator_(seed) {
    const int64_t layout = Below(3), longest = OneOf<int64_t>({3, 20, 140, rows_ + 1});
    for (int64_t group = 0, start = 0, end = 0; group < groups_; ++group) {
      const int64_t size = Below(longest), step = Below(2 * rows_ / groups_ + 2);
      start = Least(layout == 0   ? end + Below(2)
                    : layout == 1 ? start + step
                                  : Below(rows_),
                    rows_);
      end = Greatest(Least(start + size, rows_), layout == 1 ? end : 0);
      ranges_.insert(ranges_.end(), {start, Below(12) ? end : start});
    }
    for (int64_t at = 0; at < slices_ * rows_; ++at) {
      mask_.push_back(Below(5) > 0);
      gather_.push_back(Below(slices_ * rows_));
    }
    const int64_t spread = OneOf({2, 100}), oddity = IsFloat(dtype_) ? OneOf({0, 20, 500}) : 0;
    const bool are_close = Below(2) && SizeOf(dtype_) >= 4;
    for (int64_t at = 0; at < slices_ * rows_ * width_; ++at) {
      Number value = Below(spread) - (dtype_ < DType::kUInt8 ? spread / 2 : 0);
      // They then differ only in the bits that a coarse key or a network drops.
      if (are_close && Below(30)) {
        value += std::ldexp(1.0, SizeOf(dtype_) == 8 ? 52 : IsFloat(dtype_) ? 23 : 30);
      }
      if (oddity && Below(oddity) == 0)
        value = OneOf<Number>({NAN, -NAN, INFINITY, -INFINITY, -0.0});
      x_.push_back(value);
    }
  }

  void Check(cpu::Host& host) {
    cpu::tuning.elements_per_worker = 1;
    cpu::tuning.sorted_rows_per_range = OneOf({-1, -1, 12, 1 << 20});
    cpu::tuning.sorted_tile_entries = OneOf({1, 2048});
    cpu::tuning.steps_per_sliding_rank = OneOf({0, 32, 32});
    Signature shapes = {Grouping::kRanges, 1, {slices_, rows_, width_}, {groups_, 2}, {}, {}, {}};
    if (masks_) shapes.mask = {slices_, rows_};
    if (gathers_) shapes.gather = {slices_, rows_}, shapes.x = {slices_ * rows_, width_};
    Problem problem(shapes, dtype_);
    Array x(dtype_, x_);
    problem.x = x.data();
    problem.index = {ranges_.data(), true};
    if (masks_) problem.mask = reinterpret_cast<const bool*>(mask_.data());
    if (gathers_) problem.gather = {gather_.data(), true};

    const std::vector<int64_t> empty(8, 0);
    Selection selection = {{}, empty.data(), k_, skipna_};
    std::vector<Array> arrays;
    arrays.reserve(empty.size());
    const auto ask = [&](Statistic statistic, DType dtype) {
      arrays.emplace_back(dtype, slices_ * groups_ * Greatest<int64_t>(k_, 1) * width_);
      selection.results.push_back({statistic, {Below(11), 10}, arrays.back().data()});
    };
    if (k_) {
      ask(Statistic::kTop, dtype_);
      ask(Statistic::kTopPlace, DType::kInt64);
      ask(Statistic::kTopSource, DType::kInt64);
    } else if (IsFloat(dtype_) && Below(8)) {
      ask(Statistic::kQuantile, RealOf(dtype_));
      ask(Statistic::kLower, DType::kInt64);
      ask(Statistic::kUpper, DType::kInt64);
      ask(Statistic::kFraction, RealOf(dtype_));
    }
    if (!k_ && (arrays.empty() || Below(2))) ask(Statistic::kDistinct, DType::kInt64);
    cpu::Select(problem, selection, host);

    const int64_t ranks = Greatest<int64_t>(k_, 1);
    for (int64_t cell = 0; cell < slices_ * groups_ * width_; ++cell) {
      const int64_t group = cell / width_, column = cell % width_;
      const std::vector<Member> members = Sorted(group / groups_, group % groups_, column);
      for (size_t at = 0; at < arrays.size(); ++at) {
        for (int64_t rank = 0; rank < ranks; ++rank) {
          const Number got = arrays[at][(group * ranks + rank) * width_ + column];
          const Number right = Expected(selection.results[at], members, rank);
          const bool is_rounded = selection.results[at].statistic == Statistic::kQuantile ||
                                  selection.results[at].statistic == Statistic::kFraction;
          const Number slack = !is_rounded ? 0 : dtype_ == DType::kFloat64 ? 1e-14 : 1e-7;
          if (got == right || (std::isnan(got) && std::isnan(right))) continue;
          if (std::isfinite(right) && std::abs(got - right) <= slack * (1 + std::abs(right)))
            continue;
          Fail<std::logic_error>("an order statistic is ", got, ", not ", right);
        }
      }
    }
  }

 private:
  struct Member {
    Number value;
    int64_t place, source;
  };

  static bool IsLess(const Member& a, const Member& b) {
    return !std::isnan(a.value) && !(a.value >= b.value);
  }

  std::vector<Member> Sorted(int64_t slice, int64_t group, int64_t column) const {
    std::vector<Member> members;
    for (int64_t row = ranges_[2 * group]; row < ranges_[2 * group + 1]; ++row) {
      const int64_t at = slice * rows_ + row,
                    source = (gathers_ ? gather_[at] : at) * width_ + column;
      if ((masks_ && !mask_[at]) || (skipna_ && std::isnan(x_[source]))) continue;
      members.push_back({x_[source], row, source});
    }
    std::stable_sort(members.begin(), members.end(),
                     [&](Member a, Member b) { return k_ ? IsLess(b, a) : IsLess(a, b); });
    return members;
  }

  static Number Expected(const Selected& result, const std::vector<Member>& members, size_t rank) {
    if (rank >= members.size()) return 0;
    const auto nan = std::find_if(members.begin(), members.end(),
                                  [](Member member) { return std::isnan(member.value); });
    const Number place = nan != members.end()
                             ? nan - members.begin()
                             : (members.size() - 1) * result.quantile.numerator / 10.0L;
    const Member lower = members[std::floor(place)], upper = members[std::ceil(place)];
    const Number share = place - std::floor(place);
    int64_t distinct = 1;
    switch (result.statistic) {
      case Statistic::kQuantile:
        return share == 0 ? lower.value : lower.value * (1 - share) + upper.value * share;
      case Statistic::kLower:
        return lower.source;
      case Statistic::kUpper:
        return upper.source;
      case Statistic::kFraction:
        return share;
      case Statistic::kDistinct:
        for (size_t at = 1; at < members.size(); ++at)
          distinct += IsLess(members[at - 1], members[at]);
        return distinct;
      case Statistic::kTop:
        return members[rank].value;
      case Statistic::kTopPlace:
        return members[rank].place;
      case Statistic::kTopSource:
        break;
    }
    return members[rank].source;
  }

  int64_t Below(int64_t bound) { return generator_() % bound; }

  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  std::mt19937_64 generator_;
  const DType dtype_ = static_cast<DType>(Below(Below(3) ? 4 : 12));
  const int64_t rows_ = OneOf({1, 9, 70, 70, 400, 400, 2500});
  const int64_t groups_ = OneOf({1, 4, rows_ > 400 ? 4 : 24});
  const int64_t slices_ = OneOf({1, 1, 2}), width_ = OneOf({1, 1, 2}), k_ = OneOf({0, 0, 0, 1, 12});
  const bool masks_ = Below(3) == 0, gathers_ = Below(3) == 0, skipna_ = !k_ && Below(2);
  std::vector<int64_t> ranges_, gather_;
  std::vector<char> mask_;
  Numbers x_;
};

template <class Host>
void CheckSelection(int64_t seed) {
  Host host;
  SelectionCase(seed).Check(host);
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_SELECTION_H_
