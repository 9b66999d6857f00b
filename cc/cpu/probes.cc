#include "cc/cpu/probes.h"

#include <atomic>
#include <map>
#include <sstream>
#include <string>

#include "cc/cpu/tuning.h"

namespace tps::cpu {
namespace {

std::atomic<unsigned> taken = 0;

const char* Keep(const std::string& text) {
  static std::string kept;
  return (kept = text).c_str();
}

const char* TextOf(Family family) {
  switch (family) {
    case Family::kFold:
      return "fold";
    case Family::kProduct:
      return "product";
    case Family::kPlace:
      return "place";
    case Family::kPick:
      return "pick";
    case Family::kCount:
      break;
  }
  return "count";
}

const char* TextOf(Weights weights) {
  switch (weights) {
    case Weights::kNever:
      return "never";
    case Weights::kOptional:
      return "optional";
    case Weights::kRequired:
      break;
  }
  return "required";
}

}  // namespace

Strategy Take(Strategy strategy) {
  // Only the first call writes, so that threads do not fight over the cache line.
  const unsigned bit = 1u << static_cast<int>(strategy);
  if (!(taken.load(std::memory_order_relaxed) & bit)) taken |= bit;
  return strategy;
}

}  // namespace tps::cpu

using tps::cpu::Keep, tps::cpu::TextOf, tps::cpu::tuning;

int64_t* tps_tuning(const char* name) {
  std::map<std::string, int64_t*> fields = {
      {"elements_per_worker", &tuning.elements_per_worker},
      {"bundle_elements", &tuning.bundle_elements},
      {"piece_elements", &tuning.piece_elements},
      {"direct_rows_per_range", &tuning.direct_rows_per_range},
      {"widest_scatter", &tuning.widest_scatter},
      {"streamed_bytes", &tuning.streamed_bytes},
      {"streamed_output_bytes", &tuning.streamed_output_bytes},
      {"most_edges_sorted_by_each", &tuning.most_edges_sorted_by_each},
      {"most_values_looked_up", &tuning.most_values_looked_up},
      {"narrowest_buffered_bytes", &tuning.narrowest_buffered_bytes},
      {"tiny_rows_per_pair", &tuning.tiny_rows_per_pair},
      {"coarse_entries_per_range", &tuning.coarse_entries_per_range},
      {"tile_bytes", &tuning.tile_bytes},
      {"tile_reaches", &tuning.tile_reaches},
      {"ranges_per_chunk", &tuning.ranges_per_chunk},
      {"scattered_bytes", &tuning.scattered_bytes},
      {"flat_rows_per_group", &tuning.flat_rows_per_group},
      {"narrowest_single_head", &tuning.narrowest_single_head},
      {"rows_of_single_head", &tuning.rows_of_single_head},
      {"picked_weight_bytes", &tuning.picked_weight_bytes},
      {"sorted_rows_per_range", &tuning.sorted_rows_per_range},
      {"sorted_tile_entries", &tuning.sorted_tile_entries},
      {"steps_per_sliding_rank", &tuning.steps_per_sliding_rank},
      {"widest_attending_head", &tuning.widest_attending_head},
      {"bundle_results", &tuning.bundle_results},
      {"greatest_32_bit_index", &tuning.greatest_32_bit_index},
  };
  return fields[name];
}

const char* tps_strategies_taken() {
  std::string names;
  for (unsigned bits = tps::cpu::taken.exchange(0); bits; bits &= bits - 1) {
    names += std::string(NameOf(static_cast<tps::cpu::Strategy>(__builtin_ctz(bits)))) + " ";
  }
  return Keep(names);
}

const char* tps_reductions() {
  std::ostringstream json;
  for (const tps::Properties& row : tps::kReductions) {
    json << (&row == tps::kReductions ? "{" : ", ") << '"' << row.name << R"(": {"family": ")"
         << TextOf(row.family) << R"(", "weights": ")" << TextOf(row.weights)
         << R"(", "is_linear": )" << row.linear << R"(, "is_index": )" << row.is_index()
         << R"(, "float": )" << !!(row.kinds & tps::kFloat) << R"(, "integer": )"
         << !!(row.kinds & tps::kInteger) << R"(, "complex": )" << !!(row.kinds & tps::kComplex)
         << R"(, "bool": )" << !!(row.kinds & tps::kBool) << "}";
  }
  return Keep(json.str() + "}");
}
