// A function of tensors as a list of calls, for a format that knows no tape and no state.
#pragma once

#include <reel/internal/graph.h>
#include <reel/internal/observer.h>

namespace reel::detail {

struct PureTrace {
  /// In place of an input that is left out.
  static constexpr size_t absent = SIZE_MAX;

  struct Step {
    Prim prim;
    StoredAttributes attributes;
    std::shared_ptr<const Scan> scan;
    std::optional<Composite> composite;  // which then stands in place of the primitive
    std::vector<double> numbers;         // of that
    std::vector<size_t> inputs, outputs;
  };
  struct Value {
    Shape shape;
    DType dtype;
    Tensor constant;
    bool is_variable;  // the constant is a variable's present value
  };

  /// Only what the results need. Values are numbered as they first appear, so two runs that do the
  /// same at different sizes have the same numbers.
  std::vector<Step> steps;
  std::vector<Value> values;
  std::vector<size_t> inputs, results;
  /// The bound of each slice, and the size of its axis.
  std::vector<std::pair<int64_t, int64_t>> slices;
  bool takes_gradients = false;
  /// What the function does that the steps would miss, as "it changes a variable".
  std::string obstacle;
};

/// Runs `f`, and takes back its writes to variables and its draws. Undefined results are left out.
PureTrace pure_trace_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments);
/// For the body of a scan.
PureTrace pure_trace_of(const Graph& graph);

}  // namespace reel::detail
