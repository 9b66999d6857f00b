#include "cc/cpu/select_output.h"

#include <cmath>
#include <cstring>

namespace tps::cpu {
namespace {

// The number of an entry's element in x.
struct Sources {
  Sources(const Sequence& sequence, const Column& keys)
      : lookup(sequence.source.lookup),
        first(keys.first()),
        width(sequence.source.width),
        column(keys.column()) {}

  int64_t operator()(uint32_t entry) const { return lookup.Map(first + entry) * width + column; }

  Indices lookup;
  int64_t first, width, column;
};

// From the low bytes of `bits`.
template <class T>
T FromBits(int64_t bits) {
  const std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t> own = bits;
  T value;
  std::memcpy(&value, &own, sizeof value);
  return value;
}

float Widen(uint16_t bits, DType dtype) {
  if (dtype == DType::kBFloat16) return FromBits<float>(int64_t{bits} << 16);
  const int64_t size = bits & 0x7fff;
  const float value = size < 0x400    ? size * 0x1p-24f
                      : size < 0x7c00 ? FromBits<float>((size << 13) + ((127 - 15) << 23))
                                      : FromBits<float>(size << 13 | 0xff << 23);
  return bits >> 15 ? -value : value;
}

}  // namespace

SelectOutput::SelectOutput(const Problem& problem, const Sequence& sequence,
                           const Selection& selection, int64_t room, Indices numbers, Host& host)
    : problem_(problem),
      sequence_(sequence),
      selection_(selection),
      numbers_(numbers),
      picks_(host.New<Pick>(selection.results.size() * kGroupsPerPick)),
      known_(host.New<Known>(selection.results.size() * kKnownCounts)),
      top_(host.New<uint32_t>(Least(selection.k, room))) {
  std::fill_n(known_, selection.results.size() * kKnownCounts, Known{});
}

Span SelectOutput::RanksOf(const Column& keys, int result, Span entries) const {
  if (selection_.is_top()) return {0, std::clamp<int64_t>(entries.size(), 1, selection_.k)};
  const Known known = Learn(result, Greatest<int64_t>(entries.size() - keys.CountNaNs(entries), 1));
  return {known.rank, known.rank + known.step + 1};
}

SelectOutput::Known SelectOutput::Learn(int result, int64_t count) const {
  const Quantile own = selection_.results[result].quantile;
  const Quantile last = selection_.results[Greatest(result - 1, 0)].quantile;
  const bool repeats =
      result > 0 && own.numerator == last.numerator && own.denominator == last.denominator;
  const Neighbours ranks = own.Among(count, count);
  return {static_cast<int32_t>(count), static_cast<int32_t>(ranks.lower), ranks.upper > ranks.lower,
          repeats, ranks.fraction};
}

void SelectOutput::WriteQuantiles(const Column& keys, Span groups) const {
  const Sources sources(sequence_, keys);
  const int64_t results = selection_.results.size();
  for (int64_t at = 0; at < results; ++at) {
    const Selected& result = selection_.results[at];
    const auto write = [&, sources, numbers = numbers_](auto value_of) {
      using T = decltype(value_of(Pick()));
      const T empty = FromBits<T>(selection_.empty[at]);
      T* out = static_cast<T*>(result.data) + sources.column;
      const Pick* pick = picks_ + at;
      for (int64_t group = groups.start; group < groups.end; ++group, pick += results) {
        out[numbers.Map(group) * sources.width] = pick->lower == kNoEntry ? empty : value_of(*pick);
      }
    };
    const auto interpolate = [&](auto read) {
      write([=](Pick pick) -> decltype(read(0)) {
        return Interpolate(read(sources(pick.lower)), read(sources(pick.upper)), pick.fraction);
      });
    };
    const void* x = problem_.x;
    const DType dtype = problem_.dtype;
    if (result.statistic == Statistic::kLower) {
      write([=](Pick pick) { return sources(pick.lower); });
    } else if (result.statistic == Statistic::kUpper) {
      write([=](Pick pick) { return sources(pick.upper); });
    } else if (result.statistic == Statistic::kFraction) {
      dtype == DType::kFloat64 ? write([](Pick pick) { return pick.fraction; })
                               : write([](Pick pick) -> float { return pick.fraction; });
    } else if (result.statistic == Statistic::kDistinct) {
      continue;
    } else if (dtype == DType::kFloat64) {
      interpolate([=](int64_t source) { return static_cast<const double*>(x)[source]; });
    } else if (dtype == DType::kFloat32) {
      interpolate([=](int64_t source) { return static_cast<const float*>(x)[source]; });
    } else {
      interpolate(
          [=](int64_t source) { return Widen(static_cast<const uint16_t*>(x)[source], dtype); });
    }
  }
}

void SelectOutput::WriteTop(const Column& keys, int64_t group, int64_t found) const {
  group = numbers_.Map(group);
  const Sources sources(sequence_, keys);
  const int64_t k = selection_.k;
  const uint32_t* top = top_;
  const int64_t* empty = selection_.empty;
  for (const Selected& result : selection_.results) {
    const auto write = [=, bits = *empty++](auto value_of) {
      using T = decltype(value_of(0));
      T* out = static_cast<T*>(result.data) + group * k * sources.width + sources.column;
      for (int64_t rank = 0; rank < found; ++rank) out[rank * sources.width] = value_of(top[rank]);
      for (int64_t rank = found; rank < k; ++rank) out[rank * sources.width] = static_cast<T>(bits);
    };
    if (result.statistic == Statistic::kTopSource) {
      write(sources);
    } else if (result.statistic == Statistic::kTopPlace) {
      const int64_t origin = problem_.slices() > 1 ? group / problem_.groups * problem_.rows : 0;
      write([=, positions = sequence_.positions](uint32_t entry) {
        return positions.Map(sources.first + entry) - origin;
      });
    } else {
      const auto copy = [&, x = problem_.x](auto bits) {
        write(
            [=](uint32_t entry) { return static_cast<const decltype(bits)*>(x)[sources(entry)]; });
      };
      const int64_t bytes = SizeOf(problem_.dtype);
      if (bytes == 1) copy(uint8_t{});
      if (bytes == 2) copy(uint16_t{});
      if (bytes == 4) copy(uint32_t{});
      if (bytes == 8) copy(uint64_t{});
    }
  }
}

void SelectOutput::WriteDistinct(const Column& keys, int64_t group, Span entries,
                                 int64_t count) const {
  group = numbers_.Map(group);
  count -= selection_.skipna && count > 0 && keys.CountNaNs(entries) > 0;
  for (size_t at = 0; at < selection_.results.size(); ++at) {
    if (selection_.results[at].statistic != Statistic::kDistinct) continue;
    static_cast<int64_t*>(selection_.results[at].data)[group * problem_.width + keys.column()] =
        count > 0 ? count : selection_.empty[at];
  }
}

}  // namespace tps::cpu
