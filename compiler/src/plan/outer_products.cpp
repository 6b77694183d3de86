// The gradient of a weight for one sample is an outer product u v', and writing a batch of those
// out costs far more than their factors do. These passes work on the factors instead.
#include <algorithm>

#include "core/array.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

/// Operand 0 of a product as [..., k, m], or operand 1 as [..., k, n].
BufferView factor_of(const PlanStep& product, int operand) {
  const auto& attrs = product.attributes.as<MatmulAttrs>();
  const bool is_swapped = operand == 0 ? !attrs.transpose_a : attrs.transpose_b;
  return is_swapped ? with_last_axes_swapped(product.inputs[operand]) : product.inputs[operand];
}

/// Goes through the steps, and knows which of those so far has written each buffer.
class Rewriter {
 public:
  explicit Rewriter(Plan& plan) : plan_(plan) {}

  void rewrite(const auto& change) {
    for (PlanStep& step : std::exchange(plan_.steps, {})) {
      segment_ = step.segment;
      change(step);
      append(std::move(step));
    }
  }

  /// The step of that primitive whose whole output `view` is. The pointer lasts until `add`.
  [[nodiscard]] const PlanStep* writer(const BufferView& view, Prim prim) const {
    if (view.buffer >= std::ssize(writers_) || writers_[view.buffer] < 0) return nullptr;
    const PlanStep& step = plan_.steps[writers_[view.buffer]];
    return step.prim == prim && same_view(step.outputs[0], view) ? &step : nullptr;
  }

  BufferView add(Prim prim, Attributes attributes, std::vector<BufferView> inputs,
                 const Shape& shape) {
    const BufferView output = dense_like(plan_, inputs[0], shape);
    append(
        {PlanStep::kind_of(prim), prim, attributes, std::move(inputs), {output}, {}, {}, segment_});
    return output;
  }

 private:
  void append(PlanStep step) {
    writers_.resize(plan_.buffers.size(), -1);
    writers_[step.outputs[0].buffer] = static_cast<int>(plan_.steps.size());
    plan_.steps.push_back(std::move(step));
  }

  Plan& plan_;
  std::vector<int> writers_;
  size_t segment_ = 0;
};

/// [batch, 1, m] and [batch, 1, n].
struct Factors {
  BufferView u, v;
};

std::optional<Factors> outer_product_at(const Rewriter& steps, const BufferView& view) {
  const PlanStep* product = steps.writer(view, Prim::matmul);
  if (!product || product->inputs.size() > 2 || view.rank != 3) return {};
  Factors factors{factor_of(*product, 0), factor_of(*product, 1)};
  return factors.u.sizes[1] == 1 ? std::optional(factors) : std::nullopt;
}

void replace_input(PlanStep& reduction, const BufferView& input) {
  ReduceAttrs attrs = reduction.attributes.as<ReduceAttrs>();
  attrs.from = shape_of(input);
  reduction.attributes = Attributes(attrs);
  reduction.inputs[0] = input;
}

/// |u v'| = |u| |v|, for a norm or a sum of squares of each whole matrix.
void contract_norm(Rewriter& steps, PlanStep& reduction) {
  constexpr uint32_t matrix_axes = 0b110;
  const auto& attrs = reduction.attributes.as<ReduceAttrs>();
  if ((attrs.axes & matrix_axes) != matrix_axes) return;
  const BufferView* matrices = attrs.reducer == Reducer::norm ? reduction.inputs.data() : nullptr;
  if (attrs.reducer == Reducer::sum) {
    const PlanStep* squares = steps.writer(reduction.inputs[0], Prim::square);
    if (!squares) squares = steps.writer(reduction.inputs[0], Prim::mul);
    if (squares && same_view(squares->inputs[0], squares->inputs.back()))
      matrices = squares->inputs.data();
  }
  const std::optional<Factors> factors =
      matrices ? outer_product_at(steps, *matrices) : std::nullopt;
  if (!factors) return;
  const Shape shape{factors->u.sizes[0], 1, 1};
  const auto norm_of = [&](const BufferView& x) {
    return steps.add(Prim::reduce, ReduceAttrs{shape_of(x), Reducer::norm, true, matrix_axes, 1},
                     {x}, shape);
  };
  BufferView sizes = steps.add(Prim::mul, {}, {norm_of(factors->u), norm_of(factors->v)}, shape);
  if (attrs.reducer == Reducer::sum) sizes = steps.add(Prim::square, {}, {sizes}, shape);
  replace_input(reduction, sizes);
}

/// The batch of [batch, 1, width] as the rows of one matrix.
BufferView as_rows(BufferView x) {
  x.sizes[1] = std::exchange(x.sizes[0], 1);
  x.strides[1] = x.strides[0];
  classify(x);
  return x;
}

/// The sum over a batch of w u v' is the one product (w U)' V.
void contract_batch(Rewriter& steps, PlanStep& reduction) {
  const auto& attrs = reduction.attributes.as<ReduceAttrs>();
  if (attrs.reducer != Reducer::sum || attrs.axes != 1) return;
  const BufferView terms = reduction.inputs[0];
  std::optional<Factors> factors = outer_product_at(steps, terms);
  for (const auto& [prim, side] : {std::pair(Prim::mul, 0), {Prim::mul, 1}, {Prim::div, 0}}) {
    const PlanStep* scaled = factors ? nullptr : steps.writer(terms, prim);
    if (!scaled) continue;
    BufferView weights = scaled->inputs[1 - side];
    if (weights.rank != 0 && (weights.strides[1] != 0 || weights.strides[2] != 0)) continue;
    factors = outer_product_at(steps, scaled->inputs[side]);
    if (!factors) continue;
    std::copy_n(factors->u.sizes, weights.rank, weights.sizes);
    classify(weights);
    factors->u = steps.add(prim, {}, {factors->u, weights}, shape_of(factors->u));
  }
  if (!factors) return;
  replace_input(reduction, steps.add(Prim::matmul, MatmulAttrs{true, false, false},
                                     {as_rows(factors->u), as_rows(factors->v)},
                                     {1, terms.sizes[1], terms.sizes[2]}));
}

/// Whether copying a product's operands is cheap beside a pass over its result.
bool is_thin(const PlanStep& product) {
  const Layout& out = product.outputs[0];
  const int64_t m = out.sizes[out.rank - 2], n = out.sizes[out.rank - 1];
  return 4 * factor_of(product, 0).sizes[out.rank - 2] * (m + n) <= m * n;
}

BufferView stacked_rows(Rewriter& steps, const std::vector<BufferView>& parts) {
  const int axis = parts[0].rank - 2;
  std::vector<int64_t> words{axis, 0};  // as `CatAttrs` lays them out
  for (const BufferView& part : parts) words.push_back(words.back() + part.sizes[axis]);
  Shape shape = shape_of(parts[0]);
  shape.set(axis, words.back());
  return steps.add(Prim::cat, {words.data(), words.size() * sizeof(int64_t)}, parts, shape);
}

}  // namespace

void contract_outer_products(Plan& plan) {
  Rewriter steps(plan);
  steps.rewrite([&](PlanStep& step) {
    if (step.prim != Prim::reduce || step.inputs[0].rank != 3) return;
    contract_norm(steps, step);
    contract_batch(steps, step);
  });
}

// A1 B1 + A2 B2 + ... = [A1 A2 ...] [B1; B2; ...]. The products that it leaves behind are dead.
void merge_thin_products(Plan& plan) {
  const std::vector<int> uses = use_counts(plan);
  std::vector<bool> is_addend(plan.buffers.size());
  const auto adds_whole = [](const PlanStep& step) {
    return step.prim == Prim::matmul && step.inputs.size() == 3 &&
           !step.attributes.as<MatmulAttrs>().row_addend && is_thin(step);
  };
  for (const PlanStep& step : plan.steps) {
    if (adds_whole(step)) is_addend[step.inputs[2].buffer] = uses[step.inputs[2].buffer] == 1;
  }
  Rewriter steps(plan);
  steps.rewrite([&](PlanStep& last) {
    if (!adds_whole(last) || is_addend[last.outputs[0].buffer]) return;
    std::vector<BufferView> left, right;
    const PlanStep* first = &last;
    for (const PlanStep* each = &last; each && is_thin(*each) && each->segment == last.segment;) {
      left.push_back(factor_of(*each, 0));
      right.push_back(factor_of(*each, 1));
      first = each;
      const bool goes_on = adds_whole(*each) && is_addend[each->inputs[2].buffer];
      each = goes_on ? steps.writer(each->inputs[2], Prim::matmul) : nullptr;
    }
    if (left.size() < 2) return;
    std::vector<BufferView> inputs = first->inputs;
    const MatmulAttrs attrs{true, false, first->attributes.as<MatmulAttrs>().row_addend};
    inputs[0] = stacked_rows(steps, left);
    inputs[1] = stacked_rows(steps, right);
    last.inputs = std::move(inputs);
    last.attributes = Attributes(attrs);
  });
  drop_dead_steps(plan);
}

}  // namespace reel::detail::compiler
