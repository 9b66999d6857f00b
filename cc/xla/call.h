// Reads the buffers and attributes of a custom call as the core's types.

#ifndef TPS_XLA_CALL_H_
#define TPS_XLA_CALL_H_

#include <functional>
#include <string>
#include <vector>

#include "cc/core/problem.h"
#include "cc/core/windows.h"
#include "xla/ffi/api/ffi.h"

namespace tps::handlers {

namespace ffi = ::xla::ffi;

// Copies `count` words of an operand to the host.
using Fetch = std::function<std::vector<int64_t>(const int64_t* words, int64_t count)>;

// Every method throws InvalidArgument unless the buffers that it hands out fit the problem.
class Call {
 public:
  Call(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes,
       Fetch fetch);

  std::string op() const { return Text("op"); }
  int64_t result_bytes() const;

  // Of "pool".
  Problem PoolProblem() const;
  std::vector<Result> ResultsOf(const Problem& problem) const;

  // Of "spread" and "softmax".
  Problem SpreadProblem() const;
  std::vector<Upstream> UpstreamsOf(const Problem& problem) const;
  Gradients GradientsOf(const Problem& problem) const;

  // Of "window_ranges".
  Windows ReadWindows() const;
  int64_t* RangesOf(const Windows& windows) const;

 private:
  struct Array {
    Array(std::string name, const ffi::AnyBuffer& buffer);

    void* Expect(const Shape& expected, DType expected_dtype, int expected_parts = 1) const;
    Indices AsIndices() const;

    std::string name;
    void* data;
    Shape shape;
    DType dtype;
    int parts;  // 2 for complex data
  };

  void ShrinkTo(const Array& sizes);
  Problem ReadProblem(const Array& like_x, const Array* like_result) const;
  std::vector<Reduction> Reductions() const;
  std::string Text(const char* attribute) const;
  const Array* Find(const std::string& name) const;
  const Array& Get(const std::string& name, int skip = 0) const;

  ffi::Dictionary attributes_;
  Fetch fetch_;
  std::vector<Array> arrays_;  // the operands, and then those named "result"
};

}  // namespace tps::handlers

#endif  // TPS_XLA_CALL_H_
