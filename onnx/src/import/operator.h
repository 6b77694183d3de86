// What an operator is, and what it is given.
#pragma once

#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include "import/network.h"

namespace reel::detail::onnx {

/// What a slot holds during a run.
struct Value {
  Tensor tensor;
  /// It follows from constants and shapes alone. Such a value is computed and read on the CPU, out
  /// of sight of `compile`, whose recording holds for one set of shapes anyway.
  bool is_known = false;
  std::shared_ptr<const Tensors> sequence = {};  // in place of the tensor
};

/// A few bytes of a file can broadcast a number to any length, which a list would have to store.
inline constexpr int64_t longest_list = 1 << 20;

/// The state of one run.
struct Run {
  void execute(const Subgraph& graph);

  const Network& network;
  std::vector<Value> values;
  bool is_training;
  Device device = cpu;
  MaybeDType floats = {};  // that all floats have, once the model has been converted
};

/// One node in one run.
class Invocation {
 public:
  Invocation(Run& state, const Operation& node, Device target)
      : run(state), operation(node), device(target) {}

  [[nodiscard]] size_t size() const { return operation.inputs.size(); }
  [[nodiscard]] bool has(size_t k) const;
  /// An input, on the device and with the floats of the run.
  [[nodiscard]] Tensor operator[](size_t k) const;
  /// The same, or undefined if it is left out.
  [[nodiscard]] Tensor optional(size_t k) const;
  [[nodiscard]] Tensors all() const;
  [[nodiscard]] const Tensors& sequence(size_t k) const;
  /// A tensor or a sequence, as its slot holds it.
  [[nodiscard]] const Value& value(size_t k) const;
  [[nodiscard]] bool is_known(size_t k) const;
  /// The cell of an input that is a parameter or a buffer.
  [[nodiscard]] std::optional<Variable> variable(size_t k) const;
  [[nodiscard]] bool wants(size_t output) const;

  // An input's elements on the host. One that is left out has none.
  [[nodiscard]] Integers integers(size_t k) const;
  [[nodiscard]] std::vector<double> reals(size_t k) const;
  /// The one element of an input.
  [[nodiscard]] double number(size_t k, std::optional<double> otherwise = {}) const;
  [[nodiscard]] int64_t whole_number(size_t k) const;

  [[nodiscard]] const AttributeProto* attribute(const char* name) const;
  [[nodiscard]] int64_t integer(const char* name, std::optional<int64_t> otherwise = {}) const;
  [[nodiscard]] bool flag(const char* name, bool otherwise = false) const;
  [[nodiscard]] double real(const char* name, double otherwise) const;
  [[nodiscard]] std::string_view text(const char* name, const char* otherwise) const;
  /// The place of a text attribute among those that it may be, of which the first is its default.
  [[nodiscard]] size_t choice(const char* name, std::string_view choices) const;
  /// An attribute, or the input that later opsets have in its place.
  [[nodiscard]] Integers list(const char* name, size_t k = SIZE_MAX) const;
  /// The attribute "axis", from the front of a tensor of that rank.
  [[nodiscard]] int axis(int rank, int64_t otherwise) const;
  /// The dtype of an ONNX element type in this run.
  [[nodiscard]] DType dtype(int64_t code) const;

  Run& run;
  const Operation& operation;
  Device device;  // of what it makes

 private:
  template <class T>
  [[nodiscard]] std::vector<T> elements(size_t k) const;
};

/// What an operator gives.
struct Results {
  Results(Tensor only);
  Results(Tensors several, bool as_sequence = false);
  ~Results();
  static Results of_sequence(Tensors elements) { return {std::move(elements), true}; }

  Tensors tensors;
  bool are_one_sequence = false;
};

struct Operator {
  enum class Kind : uint8_t {
    plain,
    of_shape,  // its result is known, whatever its input
    of_first,  // it is known if the first input is
    varying,   // its result is never known
    control,   // it fills its output slots itself
  };

  /// Its name, and then those of its attributes, with spaces between.
  const char* words;
  Results (*apply)(const Invocation& node);
  /// Bit k: no gradient reaches input k, so what only goes there is no weight.
  uint8_t fixed_inputs = 0;
  Kind kind = Kind::plain;
};
inline constexpr uint8_t all_inputs = 0xFF, after_first = 0xFE;

/// The place of `word` in a list with spaces between.
std::optional<size_t> place_among(std::string_view words, std::string_view word);
std::string_view name_of(const Operator& op);
const Operator* find_operator(std::string_view name);

using Operators = std::span<const Operator>;
Operators control_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators layer_operators();
Operators quantized_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators tabular_operators();
Operators window_operators();

/// Axes counted from the front.
std::vector<int> wrapped_axes(const Integers& axes, int rank);
/// A vector laid along one axis of a tensor of that rank, so that it broadcasts.
Tensor along(const Tensor& vector, int axis, int rank);
/// A range of indices along one axis.
Tensor sliced(const Tensor& x, int axis, const Slice& range);
/// x with a constant before and after it along one axis. A negative width crops.
Tensor padded(const Tensor& x, int axis, int64_t before, int64_t after, Scalar value = 0.0);
/// With the windows and the groups that the node's attributes give.
Tensor convolution_of(const Invocation& node, const Tensor& x, const Tensor& weight,
                      const Tensor& bias);

}  // namespace reel::detail::onnx

/// The attributes of a convolution or a pool.
#define REEL_WINDOW " auto_pad dilations kernel_shape pads strides "
/// The function of a row whose result is one expression in `node`.
#define REEL_OF_NODE(...) [](const Invocation& node) -> Results { return __VA_ARGS__; }
