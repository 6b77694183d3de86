#include <reel/detail/thread_state.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <numeric>

#include "tape/compound_op.h"
#include "vmap/batched_call.h"

namespace reel::detail {
namespace {

constexpr const char* op = "jacobian";
/// So few passes cost less one by one than tracing them for a batch does.
constexpr int64_t most_looped_passes = 3;

/// All of the tape between y and x, where that is one compound op.
struct OneOp {
  Entry& entry;
  size_t output, input;
};

std::optional<OneOp> one_op_between(const Tensor& y, const Tensor& x) {
  if (is_inspected() || !y.requires_grad() || entry_of(y)->kind != Entry::Kind::projection)
    return {};
  Entry& whole = *entry_of(entry_of(y)->inputs()[0]);
  std::optional<size_t> input;
  for (size_t k = 0; k < whole.input_count; ++k) {
    const Entry* source = entry_of(whole.inputs()[k]);
    if (!source || source->sequence < entry_of(x)->sequence) continue;
    if (input || source != entry_of(x)) return {};
    input = k;
  }
  if (!input || whole.released) return {};
  return OneOp{whole, entry_of(y)->payload<size_t>(), *input};
}

/// Undefined unless such an op has a way.
Tensor direct_products(const Tensor& y, const Tensor& x, const Tensor& seeds,
                       const Tensor& weights = {}) {
  const std::optional<OneOp> one = one_op_between(y, x);
  return one ? one->entry.payload<SharedOp>()->products(
                   {one->output, one->input, x, seeds, weights})
             : Tensor();
}

Tensor unit_like(const Tensor& x, const Tensor& places, const Tensor& place) {
  return reshape((places == place).to(x.dtype()), x.shape());
}

/// A batched pass takes the ops of compiled calls one by one, where each single pass runs their
/// programs.
bool is_best_batched(const Subtape& pass, int64_t count, bool is_taped) {
  constexpr int64_t gain_of_programs = 100;
  if (count <= most_looped_passes || pass.transparency() != Transparency::primitives) return false;
  int64_t compiled = 0;
  for (const Subtape::Slot& slot : pass.slots()) {
    if (slot.runs && slot.entry->kind == Entry::Kind::compound && !slot.entry->released)
      compiled += slot.entry->payload<SharedOp>()->compiled_op_count();
  }
  const int64_t eager = std::ssize(pass.slots());
  return is_taped || is_inspected() ||
         count * (eager + compiled / gain_of_programs) > most_looped_passes * (eager + compiled);
}

/// A row for each of `rows`.
Tensor lines_of(const std::function<Tensor(const Tensor&)>& line, const Tensor& rows,
                bool is_batched) {
  if (is_batched) {
    const auto on_lists = [&](const Tensors& row) { return Tensors{flatten(line(row[0]))}; };
    return call_batched(on_lists, {rows}, std::nullopt)[0];
  }
  Tensors lines;
  for (const Tensor& row : rows) lines.push_back(flatten(line(row)));
  return stack(lines);
}

/// A part of the seed that is all zeros gives no tangent, so the ops that only it reaches are
/// spared.
class SparingRules final : public ForwardRules {
 public:
  explicit SparingRules(const Tensor& seed) : seed_(Access::array(seed)) {}

  Tensor through_primitive(const char* name, Entry& entry, Tensors& given) override {
    const bool is_part = entry.prim == Prim::view && Access::array(given[0]) == seed_;
    Tensor tangent = ForwardRules::through_primitive(name, entry, given);
    const Unobserved unobserved;
    return is_part && !any(tangent != 0) ? Tensor() : tangent;
  }

 private:
  const Array* seed_;
};

Tensor pushed(const Subtape& pass, const Tensor& y, const Tensor& seed, bool is_taped,
              ForwardRules&& rules = {}) {
  const Tensor result = pass.tangents({&seed, 1}, is_taped, std::move(rules))[0];
  return result.defined() ? result : zeros_like(y);
}

}  // namespace

Tensor jacobian_over(const Subtape& pass, const Tensor& y, const Tensor& x, bool is_taped) {
  const bool by_rows = y.numel() <= x.numel() || pass.transparency() == Transparency::opaque;
  const Tensor& seeded = by_rows ? y : x;
  const Tensor places = arange(seeded.numel(), i64, seeded.device());
  const auto line = [&](const Tensor& place) {
    const Tensor unit = unit_like(seeded, places, place);
    return by_rows ? pass.gradients(unit, {true, is_taped})[0] : pushed(pass, y, unit, is_taped);
  };
  const Tensor lines = lines_of(line, places, is_best_batched(pass, seeded.numel(), is_taped));
  return by_rows ? lines : transpose(lines);
}

Tensor jacobian_columns(const Tensor& y, const Tensor& x) {
  if (y.empty() || x.empty()) return zeros({x.numel(), y.numel()}, y.dtype());
  // A program may take a few times the passes that backward mode would, and still be faster.
  if (x.numel() <= 4 * y.numel()) {
    if (Tensor columns = direct_products(y, x, {}); columns.defined()) return columns;
  }
  return transpose(jacobian_over(Subtape(op, y, {&x, 1}), y, x, false));
}

Tensor jacobian_products(const Tensor& y, const Tensor& x, const Tensor& seeds) {
  if (Tensor products = direct_products(y, x, seeds); products.defined()) return products;
  return traced_products(y, x, seeds, false);
}

Tensor traced_products(const Tensor& y, const Tensor& x, const Tensor& seeds, bool is_split) {
  constexpr int64_t most_separate_passes = 24;
  const Subtape pass(op, y, {&x, 1});
  const Tensor rows = seeds.defined() ? seeds : eye(x.numel(), x.dtype(), x.device());
  if (seeds.defined() || !is_split || x.numel() > most_separate_passes) {
    const auto line = [&](const Tensor& seed) {
      return pushed(pass, y, reshape(seed, x.shape()), false);
    };
    return lines_of(line, rows, is_best_batched(pass, rows.size(0), false));
  }
  Tensors columns;
  for (const Tensor& row : rows) {
    const Tensor seed = reshape(row, x.shape());
    columns.push_back(flatten(pushed(pass, y, seed, false, SparingRules(seed))));
  }
  return stack(columns);
}

Tensor weighted_gradient(const Tensors& ys, Tensors weights, const Tensor& x) {
  const Tensor gradient =
      Subtape(op, ys, {&x, 1}, Subtape::Reach::through_targets)
          .reached_gradients(weights, {.retain_graph = true, .create_graph = true})[0];
  return gradient.defined() ? gradient : zeros_like(x);
}

Tensor hessian_products(const Tensors& ys, Tensors weights, const Tensor& x, const Tensor& seeds) {
  Tensors terms;
  for (size_t k = 0; k < ys.size(); ++k) {
    const Tensor term = direct_products(ys[k], x, seeds, contiguous(weights[k]));
    if (!term.defined()) continue;
    terms.push_back(term);
    weights[k] = {};
  }
  if (terms.size() < ys.size()) {
    // The Hessian is symmetric, and reverse mode asks less of a custom op.
    const Tensor gradient = weighted_gradient(ys, std::move(weights), x);
    const Subtape pass(op, gradient, {&x, 1});
    const auto line = [&](const Tensor& seed) {
      return pass.gradients(reshape(seed, x.shape()), {.retain_graph = true})[0];
    };
    terms.push_back(pass.transparency() == Transparency::primitives
                        ? traced_products(gradient, x, seeds, false)
                        : lines_of(line, seeds, false));
  }
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0]);
}

Tensor last_gradient(const char* caller, const Tensor& y, const Tensor& x) {
  const std::optional<OneOp> one = one_op_between(y, x);
  if (!one || one->entry.payload<SharedOp>()->transparency() != Transparency::primitives)
    return Subtape(caller, y, {&x, 1}).gradients(ones_like(y), {})[0];
  const Scoped untaped(modes.taping, false);
  CompoundOp& between = *one->entry.payload<SharedOp>();
  std::optional<Tensor> gradient = between.gradient(one->output, one->input);
  if (!gradient) {
    Tensors seeds(one->output + 1);
    seeds.back() = ones_like(y);
    std::vector<bool> needed(one->entry.input_count);
    needed[one->input] = true;
    gradient = between.pull_back(one->entry, std::move(seeds), needed)[one->input];
    if (gradient->defined()) gradient = gradient->detach();
  }
  one->entry.release();
  return gradient->defined() ? std::move(*gradient) : zeros_like(x);
}

Tensor jacobian_row(const Tensor& y, const Tensor& x, int64_t row) {
  const Tensor unit = unit_like(y, arange(y.numel(), i64, y.device()), scalar(row));
  return flatten(Subtape(op, y, {&x, 1}).gradients(unit, {.retain_graph = true})[0]);
}

}  // namespace reel::detail
