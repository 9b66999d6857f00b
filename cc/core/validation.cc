#include "cc/core/validation.h"

#include <iomanip>
#include <string>

#include "cc/core/error.h"

namespace tps {
namespace {

// As in "ranges[1, 3]", for a flat index into `shape`.
std::string Entry(const char* name, const Shape& shape, int64_t flat) {
  Shape place(shape.size());
  for (size_t dimension = shape.size(); dimension-- > 0; flat /= shape[dimension]) {
    place[dimension] = flat % shape[dimension];
  }
  return name + ToString(place);
}

std::string AllRows(const Problem& problem) {
  return "the " + std::to_string(problem.rows) + " rows of " + (problem.gathers() ? "gather" : "x");
}

void ValidateRanges(const Problem& problem) {
  const Shape shape(problem.signature.groups.begin(), problem.signature.groups.end() - 1);
  for (int64_t at = 0; at < problem.batch * problem.groups; ++at) {
    const int64_t start = problem.index[2 * at], end = problem.index[2 * at + 1];
    if (start == end || (0 <= start && start < end && end <= problem.rows)) continue;
    Fail(Entry("ranges", shape, at), " = [", start, ", ", end, ") ",
         start > end ? "ends before it starts"
         : start < 0 ? "starts before row 0"
                     : "ends past " + AllRows(problem));
  }
}

void ValidateSplits(const Problem& problem) {
  const int64_t per_example = problem.groups + 1;
  for (int64_t at = 0; at < problem.batch * per_example; ++at) {
    const int64_t split = problem.index[at];
    const int64_t previous = at % per_example == 0 ? 0 : problem.index[at - 1];
    if (previous <= split && split <= problem.rows) continue;
    Fail(Entry("splits", problem.signature.groups, at), " = ", split, " is ",
         split < 0          ? "before row 0"
         : split < previous ? "less than the " + std::to_string(previous) + " before it"
                            : "past " + AllRows(problem));
  }
}

void ValidateLengths(const Problem& problem) {
  int64_t total = 0;
  for (int64_t at = 0; at < problem.batch * problem.groups; ++at) {
    if (at % problem.groups == 0) total = 0;
    const int64_t length = problem.index[at];
    if (length < 0) {
      Fail(Entry("lengths", problem.signature.groups, at), " = ", length, " is negative");
    }
    if (length > problem.rows - total) {
      Fail(Entry("lengths", problem.signature.groups, at), " = ", length, " starts at row ", total,
           " and ends past ", AllRows(problem),
           ". lengths are the sizes of consecutive groups; for the sequence lengths of a padded "
           "batch, pass mask=tf.sequence_mask(lengths, steps)");
    }
    total += length;
  }
}

void ValidateIds(const Problem& problem) {
  for (int64_t at = 0; at < problem.batch * problem.rows; ++at) {
    if (problem.index[at] < problem.groups) continue;
    Fail(Entry("ids", problem.signature.groups, at), " = ", problem.index[at],
         " is not below num_groups = ", problem.groups);
  }
}

template <class Time>
void ValidateSeries(const Time* times, int64_t start, int64_t end) {
  for (int64_t row = start; row < end; ++row) {
    if (times[row] != times[row]) Fail("times[", row, "] is NaN");
    if (row == start || times[row - 1] <= times[row]) continue;
    Fail(std::setprecision(15), "times[", row, "] = ", times[row], " is less than the ",
         times[row - 1], " before it; times must be in ascending order");
  }
}

}  // namespace

void ValidateWindows(const Windows& windows) {
  int64_t start = 0;
  for (int64_t series = 0; series < windows.series; ++series) {
    const int64_t length = windows.LengthOf(series);
    if (length < 0) Fail("lengths[", series, "] = ", length, " is negative");
    if (length > windows.rows - start) {
      Fail("lengths[", series, "] = ", length, " starts at row ", start, " and ends past the ",
           windows.rows, " times");
    }
    windows.Visit([&](const auto* times) { ValidateSeries(times, start, start + length); });
    start += length;
  }
}

void ValidateGrouping(const Problem& problem) {
  if (problem.grouping() == Grouping::kRanges) ValidateRanges(problem);
  if (problem.grouping() == Grouping::kSplits) ValidateSplits(problem);
  if (problem.grouping() == Grouping::kLengths) ValidateLengths(problem);
  if (problem.grouping() == Grouping::kIds) ValidateIds(problem);
}

void FailOnGatherIndex(const Problem& problem, int64_t position) {
  Fail(Entry("gather", *problem.signature.gather, position), " = ", problem.gather[position],
       " is not one of the ", problem.rows_of_x(), " rows of x");
}

}  // namespace tps
