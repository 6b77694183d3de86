// A random program as data: its steps, the transforms around it, and how it is called.
#pragma once

#include <reel/reel.h>

#include <cmath>
#include <map>
#include <numeric>

#include "dice.h"

namespace reel::property {

inline constexpr double inf = HUGE_VAL;

inline std::vector<int64_t> sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
inline int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// Where a step's value comes from. A weight is a trainable Variable, and a state is another one.
enum Role { computed, argument, captured, weight, state };
/// What a leaf holds: fractions, whole numbers, edge cases such as NaN too, or indices.
enum Fill { plain, whole, special, places };
/// How a leaf's elements lie in memory on the tested side.
enum Layout { dense, reversed_axes, every_second, flipped, shifted, repeated };

struct Store;
/// An op on up to three operands.
using Run = std::function<Tensor(Store&, const Tensor&, const Tensor&, const Tensor&)>;

/// A leaf, or an op on earlier steps.
struct Step {
  Role role = computed;
  Shape shape = {};
  DType dtype = f32;
  Fill fill = plain;
  Layout layout = dense;
  int64_t bound = 0;  // of its indices
  uint64_t seed = 0;
  std::string source = {};  // the op as C++, for a report
  std::vector<int> in = {};
  Run run = {};
  bool is_exact = true;  // it rounds nothing
  bool has_effect = false, is_live = true;
  int cell = -1;  // the step whose Variable it uses, if any
};

/// Those from `by_arguments` on take a derivative, except for the three that export.
enum Transform {
  compiled,
  mapped,
  scanned,
  recomputed,
  trained,
  by_arguments,
  by_weights,
  forward,
  backward,
  exported,
  as_source,
  in_realtime
};

struct Layer {
  Transform transform;
  int size = 0;    // of a batch or a loop
  int option = 0;  // a batch's chunk, whether a loop is reversed, whether a model is compiled, or
                   // how C is built
};

struct Case {
  std::vector<Step> steps;
  std::vector<int> outputs;
  std::vector<Layer> layers;  // innermost first
  bool no_grad = false, branches = false;
  bool bad_index = false;   // the third call has an index that is out of range
  bool snapshots = false;   // values of Variables and results are kept, and must stay as they are
  bool resizes = false;     // the outermost axis has another size in each call
  bool is_dynamic = false;  // it is exported with a dynamic first axis
  int threads = 1, rounds = 3;
  int aliases = -1;  // in each second call from this one, an argument is another one, or a capture
};

/// The captured tensors and the Variables of one side of a comparison, by their steps.
struct Store {
  Store(const Case& c, bool is_laid_out);
  /// Makes the tensor or the Variable of step `k`, if it needs one.
  void adopt(int k, const Step& step, bool is_laid_out);
  /// Moves each element by up to `ulps` units in the last place.
  Tensor shaken(const Tensor& x);

  std::map<int, Tensor> constants;
  std::map<int, Variable> cells;
  Dice noise{0};
  double ulps = 0;
};

/// The values of a leaf in that call, with `outer` axes before its own. With `is_bad`, one of its
/// indices is out of range.
Tensor leaf_values(const Step& leaf, std::vector<int64_t> outer, int round, bool is_laid_out,
                   bool is_bad = false);

/// Runs one op on the `values` of the steps before it.
Tensor run_step(const Step& step, Store& store, const Tensors& values);

/// Runs the steps with no transform around them.
Tensors run_program(const Case& c, Store& store, const Tensors& arguments);

/// Drops what neither an output nor an effect needs. The first argument stays.
void prune(Case& c);

/// Lists the steps as C++, and then the transforms.
void print(const Case& c);

}  // namespace reel::property
