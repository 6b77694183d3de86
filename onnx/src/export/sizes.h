// Numbers that change with the dynamic axes. The function is traced at several sizes, and such a
// number becomes the formula, in some tensor's size, that gives it in all of those traces.
#pragma once

#include <reel/internal/transaction.h>
#include "export/builder.h"

namespace reel::detail::onnx {

/// One number as each trace has it.
using Size = Integers;
using Sizes = std::vector<Size>;

/// The function does something with a size that no formula here follows.
[[noreturn]] void refuse_dynamic(std::string_view what);
bool is_fixed(const Size& size);
bool is_always(const Size& size, int64_t value);
/// Refuses one that is not.
int64_t fixed(const Size& size);

/// Writes the nodes that compute sizes at run time.
class SizeFormulas {
 public:
  explicit SizeFormulas(Builder& builder) : builder_(&builder) {}

  /// Lets formulas use the size of x along that axis.
  void offer(Symbol x, int axis, const Size& size);
  /// As an i64 of rank 0, or nothing if there is no formula.
  Symbol find(const Size& size);
  /// The same, but it refuses.
  Symbol number(const Size& size);
  /// As an i64 vector.
  Symbol list(const Sizes& sizes);
  /// Any number, such as the 1 / count of a mean.
  Symbol real(const std::vector<double>& values, DType dtype);

 private:
  struct Source {
    Symbol tensor;
    int axis;
    Size size;
  };
  Symbol measured(const Source& source);
  Symbol fitted(const Size& size, const Source& source);
  Symbol fitted(const std::vector<double>& values, const Source& source, double tolerance);

  Builder* builder_;
  std::vector<Source> sources_;  // the first for each size
  std::map<Size, Symbol> found_;
};

}  // namespace reel::detail::onnx
