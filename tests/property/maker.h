// Grows a random program, one op at a time.
#pragma once

#include <optional>

#include "program.h"
#include "text.h"

namespace reel::property {

/// What a program may hold.
struct Style {
  bool draws = false, writes = false, branches = false, specials = false, integers = true;
  bool is_portable = false;  // only ops that ONNX has
  bool is_smooth = false;    // no op with a kink
  bool is_fit = false;       // the residuals of a fit: one argument, and all in f64
  bool is_wide = false;      // products that are large enough for packed weights
  bool is_small = false;     // as a batch or a loop multiplies its size
  bool has_weights = true, writes_weights = false;
};

/// Runs each op as it adds it. One that does not suit its operands throws, and is left out. Steps
/// are known by their positions in the case.
class Maker {
 public:
  Maker(Case& c, Dice& dice, Style style);

  /// Fills in the steps and the outputs. `first` is the shape of the first argument.
  void make(std::optional<Shape> first = {});

 private:
  int64_t side();
  Shape theme_shape();
  /// A number for an operand.
  double number();

  int push(Step step, const Tensor& value);
  /// With the role `computed`, the dice choose one. With a bound, it holds indices.
  int leaf(const Shape& shape, DType dtype, Role role = computed, int64_t bound = -1);
  int add(bool is_exact, std::vector<int> in, std::string source, Run run);

  const Shape& shape(int k) { return c_.steps[k].shape; }
  DType dtype(int k) { return c_.steps[k].dtype; }
  int rank(int k) { return static_cast<int>(shape(k).size()); }

  // Each of these finds an operand, and adds the steps that it needs.

  /// Most often the latest value.
  int any();
  int as(int x, DType to);
  /// Any value, as floats.
  int real();
  int ranked(int x, int wanted);
  int at_least(int x, int wanted) { return rank(x) < wanted ? ranked(x, wanted) : x; }
  /// A value of just that shape and dtype.
  int of_shape(Shape wanted, DType type);
  /// A value that broadcasts to that shape.
  int beside(Shape to, DType type);
  int beside(int x) { return beside(shape(x), dtype(x)); }
  int mask_for(int x);
  int index(const Shape& sizes, int64_t bound);
  /// One element for a branch to test.
  int condition();

  void add_any();
  // In elementwise_ops.cpp.
  void add_unary();
  void add_binary();
  void add_cast();
  void add_reduction();
  // In structure_ops.cpp.
  void add_view();
  void add_join();
  void add_indexing();
  // In product_ops.cpp.
  void add_product();
  void add_outer_products();
  void add_layer();
  void add_system();
  // In effect_ops.cpp.
  void add_draw();
  void add_branch();
  void add_write();

  Case& c_;
  Dice& dice_;
  Style style_;
  Store store_;
  Tensors values_;
  std::vector<int> pool_;    // the steps that may become operands
  std::vector<int> states_;  // those that may be written to
  DType real_;
  int theme_ = 0;      // from 0 to 99; larger themes have larger shapes
  int focus_ = 0;      // the kind of op that comes more often than the others
  int64_t total_ = 0;  // elements of all steps
};

inline std::string source_of(const char* expression, const char* names,
                             const std::string& settings) {
  return settings.empty() ? expression : text(expression, "   ", names, " = ", settings);
}

// `EXACT((x, y), (axis), cat({a, b}, axis))` adds a step whose operands `a` and `b` are the steps x
// and y. The second list has the settings that a report prints. ROUNDED is for an op that may
// round.
#define LIST(...) __VA_ARGS__
#define STEP(exact, inputs, settings, ...)                                       \
  add(exact, {LIST inputs}, source_of(#__VA_ARGS__, #settings, listed settings), \
      [=]([[maybe_unused]] Store& store, [[maybe_unused]] const Tensor& a,       \
          [[maybe_unused]] const Tensor& b,                                      \
          [[maybe_unused]] const Tensor& c) -> Tensor { return __VA_ARGS__; })
#define EXACT(...) STEP(true, __VA_ARGS__)
#define ROUNDED(...) STEP(false, __VA_ARGS__)

}  // namespace reel::property
