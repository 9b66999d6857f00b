// From the entries at some ranks to the results of Select.

#ifndef TPS_CPU_SELECT_OUTPUT_H_
#define TPS_CPU_SELECT_OUTPUT_H_

#include <utility>

#include "cc/core/selection.h"
#include "cc/cpu/column.h"
#include "cc/cpu/sequence.h"
#include "cc/cpu/tuning.h"

namespace tps::cpu {

// One thread's. It writes the column that `keys` has loaded, and counts entries as they do.
class SelectOutput {
 public:
  // No group has more than `room` entries. `numbers` has the place of each among the results.
  SelectOutput(const Problem& problem, const Sequence& sequence, const Selection& selection,
               int64_t room, Indices numbers, Host& host);

  // The ranks that a result reads in a group, if it reads any. It is never empty.
  Span RanksOf(const Column& keys, int result, Span entries) const;

  // Writes all but the distinct counts, for up to kGroupsPerPick groups. For each that has ranks to
  // read, open(group, entries) gives a function find(result, rank, step). That gives the entries at
  // `rank` and at `rank + step`, for a step of 0 or 1.
  template <class Open>
  TPS_INLINE void Write(const Column& keys, Bounds bounds, Span groups, Open open) {
    const int results = selection_.results.size();
    const int64_t first = keys.first(), k = selection_.k;
    const bool is_top = selection_.is_top(), skipna = selection_.skipna;
    Pick* picks = picks_;
    Known* const known = known_;
    for (int64_t group = groups.start; group < groups.end; ++group) {
      const Span entries = {bounds.starts[group] - first, bounds.ends[group] - first};
      const int64_t count = entries.size();
      const int64_t numbers = count == 0 || is_top ? count : count - keys.CountNaNs(entries);
      if (numbers == 0 || (numbers < count && !skipna)) {
        if (is_top) {
          WriteTop(keys, group, 0);
        } else {
          const uint32_t nan = count == 0 || skipna ? kNoEntry : keys.FirstNaN(entries);
          picks = std::fill_n(picks, results, Pick{nan, nan, 0});
        }
        continue;
      }
      const auto find = open(group, entries);
      if (is_top) {
        uint32_t* const top = top_;
        for (int64_t rank = 0; rank < Least(k, count); ++rank) top[rank] = find(0, rank, 0).first;
        WriteTop(keys, group, Least(k, count));
        continue;
      }
      for (int result = 0; result < results; ++result) {
        Known& own = known[result * kKnownCounts + (numbers & (kKnownCounts - 1))];
        if (own.count != numbers) own = Learn(result, numbers);
        if (own.repeats) {
          *picks = picks[-1];
          ++picks;
          continue;
        }
        const auto [lower, upper] = find(result, own.rank, own.step);
        *picks++ = {lower, upper, own.fraction};
      }
    }
    if (!is_top) WriteQuantiles(keys, groups);
  }

  // The count includes that of any NaN.
  void WriteDistinct(const Column& keys, int64_t group, Span entries, int64_t count) const;

 private:
  static constexpr uint32_t kNoEntry = ~0u;

  struct Pick {
    uint32_t lower, upper;
    double fraction;
  };

  // The neighbours of a quantile, which take two divisions to find.
  struct Known {
    int32_t count, rank, step;
    bool repeats;  // the quantile of the result before it, as those of a gradient do
    double fraction;
  };

  Known Learn(int result, int64_t count) const;
  void WriteQuantiles(const Column& keys, Span groups) const;
  void WriteTop(const Column& keys, int64_t group, int64_t found) const;

  const Problem& problem_;
  const Sequence& sequence_;
  const Selection& selection_;
  Indices numbers_;
  Pick* picks_;   // [groups, results]
  Known* known_;  // [results, kKnownCounts]
  uint32_t* top_;
};

}  // namespace tps::cpu

#endif  // TPS_CPU_SELECT_OUTPUT_H_
