// A lazy step on a seeded random table, against its rule on the dense gradient.

#ifndef TPS_TESTS_CORE_ROW_UPDATE_H_
#define TPS_TESTS_CORE_ROW_UPDATE_H_

#include <random>

#include "cc/cpu/backend.h"
#include "tests/core/missing.h"

namespace tps::test {

inline void CheckRowUpdate(std::mt19937_64& random, cpu::Host& host) {
  const DType dtype = random() % 2 ? DType::kFloat32 : DType::kFloat64;
  const int64_t table = 1 + random() % 300, width = random() % 35, count = random() % 400;
  const size_t variables = 1 + random() % 4;
  const auto draw = [&](int64_t size) {
    Numbers numbers(size);
    for (Number& number : numbers) number = Number(random() % 16) / 4;
    return numbers;
  };
  const Numbers values = draw(count * width), settings = {0.5, 0.125, 0.25, 0.5, 0.75};
  std::vector<int64_t> rows(count);
  std::vector<bool> is_listed(table);
  Numbers gradient(table * width);
  for (int64_t at = 0; at < count; ++at) {
    if ((rows[at] = static_cast<int64_t>(random() % (1 + random() % (table + 1))) - 1) < 0)
      continue;
    is_listed[rows[at]] = true;
    for (int64_t k = 0; k < width; ++k) gradient[rows[at] * width + k] += values[at * width + k];
  }
  const Element element = Element::Of(dtype);
  Array own_values(dtype, values), own_settings(dtype, settings);
  RowUpdate update = {{},
                      {element, {count, width}, own_values.data()},
                      {Element::Of(DType::kInt64), {count}, rows.data()},
                      {element, {RowUpdate::kSettings}, own_settings.data()},
                      /*has_padding=*/true};
  std::vector<Numbers> expected;
  std::vector<Array> found;
  while (found.size() < variables)
    found.emplace_back(dtype, expected.emplace_back(draw(table * width)));
  for (Array& each : found) update.variables.push_back({element, {table, width}, each.data()});
  cpu::UpdateRows(update, host);

  for (int64_t at = 0; at < table * width; ++at) {
    const auto own = [&](size_t which) -> Number& { return expected[which][at]; };
    if (const Number slope = gradient[at]; is_listed[at / width] && variables == 1) {
      own(0) = 0.75 * own(0) - 0.5 * slope;
    } else if (is_listed[at / width] && variables == 2) {
      own(1) += slope * slope;
      own(0) = 0.75 * own(0) - 0.5 * slope / std::sqrt(own(1) + 0.125);
    } else if (is_listed[at / width]) {
      own(1) = (own(1) + slope) / 2;
      own(2) = 0.25 * own(2) + 0.75 * slope * slope;
      own(variables - 1) = std::max(own(variables - 1), own(2));
      own(0) = 0.75 * own(0) - 0.5 * own(1) / (std::sqrt(own(variables - 1)) + 0.125);
    }
    for (size_t which = 0; which < variables; ++which) {
      ExpectNear(found[which][at], own(which), std::abs(own(which)), "a lazy step is wrong");
    }
  }
}

}  // namespace tps::test

#endif  // TPS_TESTS_CORE_ROW_UPDATE_H_
