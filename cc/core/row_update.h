// An optimizer's step on the rows of a sparse gradient. Only the CPU has this shortcut.

#ifndef TPS_CORE_ROW_UPDATE_H_
#define TPS_CORE_ROW_UPDATE_H_

#include <vector>

#include "cc/core/array.h"
#include "cc/core/error.h"

namespace tps {

// Repeats of a row are added up. tf_partial_sum/optimizers.py has the same rules in stock ops.
struct RowUpdate {
  // `decay` is the share of a value that it loses. The last two are Adam's 1 - beta.
  enum Setting { kRate, kEpsilon, kDecay, kFirstShare, kSecondShare, kSettings };

  // The table, and then nothing for SGD, Adagrad's total, or Adam's two moments and any peak of the
  // second.
  static constexpr size_t kMostVariables = 4;

  // All but the values of the rows. Throws InvalidArgument.
  void Check() const {
    if (variables.empty() || variables.size() > kMostVariables) {
      Fail("variables must be a table and up to 3 slots, but there are ", variables.size());
    }
    const Array& table = variables[0];
    if (table.shape.empty()) Fail("a variable with a sparse gradient must have rows");
    for (const Array& variable : variables) {
      variable.ExpectElement("a variable", Element::Of(RealOf(values.element.storage)));
      variable.ExpectShape("a slot", table.shape);
    }
    rows.ExpectRank("the indices of a sparse gradient", 1);
    rows.ExpectIndices("rows");
    Shape shape = table.shape;
    shape[0] = rows.shape[0];
    values.ExpectElement("values", table.element);
    values.ExpectShape("the values of a sparse gradient", shape);
    settings.ExpectElement("settings", table.element);
    settings.ExpectShape("settings", {kSettings});
  }

  std::vector<Array> variables;  // they are written in place
  Array values, rows, settings;
  bool has_padding;  // whether a row of -1 is skipped
};

}  // namespace tps

#endif  // TPS_CORE_ROW_UPDATE_H_
