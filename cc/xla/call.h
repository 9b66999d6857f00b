// Wraps the buffers and attributes of a custom call for cc/core/call.h, which checks them.

#ifndef TPS_XLA_CALL_H_
#define TPS_XLA_CALL_H_

#include <functional>
#include <string>
#include <vector>

#include "cc/core/call.h"
#include "cc/core/edges.h"
#include "cc/core/last_rows.h"
#include "cc/core/rolling.h"
#include "cc/core/row_update.h"
#include "cc/core/select_call.h"
#include "xla/ffi/api/ffi.h"

namespace tps::handlers {

namespace ffi = ::xla::ffi;

// Copies `count` words of an operand to the host.
using Fetch = std::function<std::vector<int64_t>(const int64_t* words, int64_t count)>;

// Every method may throw InvalidArgument.
class CustomCall {
 public:
  CustomCall(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
             Fetch fetch);

  int64_t result_bytes() const;

  // Takes the last result out of the call.
  Array TakeScratch();

  template <class Device>
  void RunOn(Device& device) {
    const Outputs outputs = [this](int output, const Array& form) { return Output(output, form); };
    if (op_ == "window_ranges") return Run(ReadWindows(), outputs, device);
    if (op_ == "rolling_ranges") return Run(ReadRolling(), outputs, device);
    if (op_ == "select") return Run(ReadSelect(), outputs, device);
    Run(Read(), outputs, device);
  }

  // With the ops that no other device has.
  template <class Device>
  void RunOnCpu(Device& device) {
    if (op_ == "sort_edges") {
      const EdgesCall call = {Get("groups"), Get("gather"), Find("mask"), Text("by") == "rows"};
      return SortEdges(call, static_cast<int32_t*>(Output(0, call.Result())), device);
    }
    if (op_ == "update_rows") return UpdateRows(ReadUpdate(), device);
    if (op_ != "pool_last_rows") return RunOn(device);
    Run(ReadLastRows(), [this](int, const Array& form) { return Output(0, form); }, device);
  }

 private:
  Call Read();
  SelectCall ReadSelect();
  WindowsCall ReadWindows();
  RollingCall ReadRolling() const;
  LastRows ReadLastRows() const;
  RowUpdate ReadUpdate() const;
  void* Output(int output, const Array& form) const;

  void ShrinkTo(const Array& sizes);
  std::string Text(const char* attribute) const;
  std::vector<Array> All(const std::string& name) const;
  std::optional<Array> Find(const std::string& name) const;
  Array Get(const std::string& name) const;

  ffi::Dictionary attributes_;
  Fetch fetch_;
  std::string op_;
  std::vector<std::pair<std::string, Array>> arrays_;  // the operands, then each "result"
  int64_t host_scalar_ = 0;                            // num_groups or the window
};

}  // namespace tps::handlers

#endif  // TPS_XLA_CALL_H_
