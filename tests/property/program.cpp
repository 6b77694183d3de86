#include "program.h"

#include <cfloat>
#include <iostream>

#include "text.h"

namespace reel::property {

namespace {

constexpr const char* role_names[] = {"", "argument", "captured", "weight", "state"};
constexpr const char* fill_names[] = {"plain", "whole", "special", "places"};
constexpr const char* layout_names[] = {"dense",   "reversed_axes", "every_second",
                                        "flipped", "shifted",       "repeated"};
constexpr const char* transform_names[] = {"compile",  "vmap", "scan",          "checkpoint",
                                           "SGD",      "vjp",  "grad(weights)", "jvp",
                                           "backward", "onnx", "save_source",   "realtime"};

double edge_case(DType dtype, Dice& dice) {
  const bool narrow = dtype == f32;
  return dice.of<double>({NAN, inf, -inf, 0.0, -0.0, 1, -1, 0.5, 2.5, narrow ? 1e-41 : 1e-310,
                          narrow ? -3e-39 : -1e-309, narrow ? -1e11 : -1e90,
                          narrow ? 1e-30 : 1e-200, -0.0, 89, -104, 710, 1e7, 3e9});
}

/// One of the `count` elements of a leaf.
double element_of(const Step& leaf, size_t count, Dice& dice) {
  if (leaf.fill == places) return dice.below(leaf.bound);
  if (leaf.dtype == boolean) return dice.below(2);
  if (leaf.dtype == u8) return dice.below(leaf.fill == special ? 256 : 6);
  if (!is_floating(leaf.dtype) && leaf.fill == special && dice.chance(20))
    return dice.of({2147483647.0, -2147483648.0, 65536.0});
  if (!is_floating(leaf.dtype) || leaf.fill == whole) return dice.from(-3, 4);
  if (leaf.fill == special && dice.chance(count > 64 ? 6 : 25)) return edge_case(leaf.dtype, dice);
  return dice.signed_unit() + dice.signed_unit();
}

Tensor laid_out(const Tensor& x, Layout layout) {
  const int rank = x.ndim(), last = rank - 1;
  if (layout == reversed_axes) return transpose(contiguous(transpose(x, 0, last)), 0, last);
  if (layout == every_second && rank < 8) return select(stack({x, ones_like(x)}, rank), rank, 0);
  if (layout == flipped) return flip(contiguous(flip(x, last)), last);
  if (layout == shifted)
    return narrow(cat({narrow(x, last, 0, 1), x}, last), last, 1, x.size(last));
  return x;
}

void print_step(const Step& step) {
  std::cout << step.dtype << step.shape << " = ";
  if (step.role == computed) {
    std::cout << step.source << "  of " << step.in << '\n';
    return;
  }
  std::cout << role_names[step.role] << ' ' << fill_names[step.fill] << ' '
            << layout_names[step.layout];
  if (element_count(step.shape) <= 9) std::cout << ' ' << flatten(leaf_values(step, {}, 0, false));
  std::cout << '\n';
}

}  // namespace

Tensor leaf_values(const Step& leaf, std::vector<int64_t> outer, int round, bool is_laid_out,
                   bool is_bad) {
  outer.insert(outer.end(), leaf.shape.begin(), leaf.shape.end());
  const Shape shape = outer;
  Dice dice{leaf.seed * 977 + static_cast<uint64_t>(round)};
  std::vector<double> numbers(static_cast<size_t>(element_count(shape)));
  for (double& each : numbers) each = element_of(leaf, numbers.size(), dice);
  if (is_bad && leaf.fill == places && !numbers.empty())
    numbers.back() = static_cast<double>(leaf.bound + 1);
  Tensor x = tensor(numbers, shape).to(leaf.dtype);
  if (x.ndim() == 0 || x.empty()) return x;
  if (leaf.layout == repeated) x = expand(narrow(x, -1, 0, 1), shape);
  return is_laid_out ? laid_out(x, leaf.layout) : contiguous(x);
}

Store::Store(const Case& c, bool is_laid_out) {
  for (int k = 0; k < std::ssize(c.steps); ++k) adopt(k, c.steps[k], is_laid_out);
}

void Store::adopt(int k, const Step& step, bool is_laid_out) {
  if (!step.is_live || step.role < captured) return;
  const Tensor x = leaf_values(step, {}, 0, is_laid_out);
  if (step.role == captured)
    constants[k] = x;
  else
    cells.emplace(k, Variable(x, step.role == weight));
}

Tensor Store::shaken(const Tensor& x) {
  if (ulps == 0 || !x.defined() || !is_floating(x.dtype())) return x;
  std::vector<double> factors(static_cast<size_t>(x.numel()));
  const double size = ulps * (x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON);
  for (double& each : factors) each = 1 + size * noise.signed_unit();
  return x * tensor(factors, x.shape()).to(x.dtype());
}

Tensor run_step(const Step& step, Store& store, const Tensors& values) {
  Tensor in[3];
  for (size_t k = 0; k < step.in.size(); ++k)
    in[k] = step.is_exact ? values[step.in[k]] : store.shaken(values[step.in[k]]);
  Tensor result = step.run(store, in[0], in[1], in[2]);
  return step.is_exact ? result : store.shaken(result);
}

Tensors run_program(const Case& c, Store& store, const Tensors& arguments) {
  Tensors values(c.steps.size()), outputs;
  std::vector<int> last_use(c.steps.size(), -1);
  for (int k = 0; k < std::ssize(c.steps); ++k) {
    for (const int input : c.steps[k].is_live ? c.steps[k].in : std::vector<int>())
      last_use[input] = k;
  }
  for (const int k : c.outputs) last_use[k] = -1;
  for (int k = 0, next = 0; k < std::ssize(c.steps); ++k) {
    const Step& step = c.steps[k];
    if (!step.is_live || step.role == state) continue;
    values[k] = step.role == argument   ? arguments[next++]
                : step.role == captured ? store.constants.at(k)
                : step.role == weight   ? store.cells.at(k).value()
                                        : run_step(step, store, values);
    for (const int input : step.in) {
      if (last_use[input] == k) values[input] = {};  // so that writes in place can happen
    }
  }
  for (const int k : c.outputs) outputs.push_back(store.shaken(values[k]));
  return outputs;
}

void prune(Case& c) {
  std::vector<bool> needed(c.steps.size());
  needed[0] = true;
  for (const int k : c.outputs) needed[k] = true;
  for (size_t k = c.steps.size(); k-- > 0;) {
    Step& step = c.steps[k];
    step.is_live = step.is_live && (needed[k] || step.has_effect);
    if (!step.is_live) continue;
    for (const int input : step.in) needed[input] = true;
    if (step.cell >= 0) needed[step.cell] = true;
  }
}

void print(const Case& c) {
  for (int k = 0; k < std::ssize(c.steps); ++k) {
    if (!c.steps[k].is_live) continue;
    std::cout << "  v" << k << ' ';
    print_step(c.steps[k]);
  }
  std::cout << "  outputs " << c.outputs << (c.no_grad ? " NoGrad" : "")
            << (c.bad_index ? " bad_index" : "") << (c.is_dynamic ? " dynamic" : "")
            << (c.aliases >= 0 ? text(" aliases ", c.aliases) : "") << " under";
  for (const Layer& each : c.layers)
    std::cout << ' ' << transform_names[each.transform]
              << (each.size || each.option ? text('(', each.size, ',', each.option, ')') : "");
  std::cout << '\n';
}

}  // namespace reel::property
