// A list of variables as one vector.
#include <reel/functional.h>
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>
#include <reel/ops.h>

namespace reel {
namespace {

using namespace detail;

/// The part of `packed` that belongs to each variable, in its shape.
Tensors parts_of(const char* op, const Tensor& packed, const std::vector<Variable>& variables) {
  int64_t total = 0;
  for (const Variable& variable : variables) total += variable.numel();
  require_shape(op, "the vector", packed, {total});
  Tensors parts;
  parts.reserve(variables.size());
  for (int64_t start = 0; const Variable& variable : variables) {
    parts.push_back(reshape(narrow(packed, 0, start, variable.numel()), variable.shape()));
    start += variable.numel();
  }
  return parts;
}

}  // namespace

void Substitution::add_packed(const char* op, const std::vector<Variable>& variables,
                              const Tensor& packed) {
  const Tensors parts = parts_of(op, packed, variables);
  for (size_t k = 0; k < parts.size(); ++k) {
    const DType dtype =
        widens(variables[k].dtype(), parts[k].dtype()) ? parts[k].dtype() : variables[k].dtype();
    const Tensor part = parts[k].to(variables[k].device()).to(dtype);
    // On the tape in any case, for a closure that takes derivatives in the variable.
    add(variables[k], part.requires_grad() ? part : fresh_root(part));
  }
}

Function as_function(Closure closure, std::vector<Variable> variables) {
  const char* op = "as_function";
  if (!closure) fail(op, "the closure is empty");
  require_distinct(op, variables);
  for (const Variable& variable : variables) require_floating(op, variable);
  return [op, closure = std::move(closure), variables = std::move(variables),
          draws = rng_state()](const Tensor& packed) {
    Substitution substitution;
    substitution.add_packed(op, variables, packed);
    generator().write(draws);
    return closure();
  };
}

Tensor pack(const std::vector<Variable>& variables) {
  if (variables.empty()) return zeros({0});
  Device device = cpu;
  for (const Variable& variable : variables) {
    if (variable.device().is_gpu()) device = variable.device();
  }
  Tensors parts;
  parts.reserve(variables.size());
  for (const Variable& variable : variables) parts.push_back(flatten(variable.detach().to(device)));
  return cat(parts);
}

void unpack(const Tensor& packed, const std::vector<Variable>& variables) {
  const NoGrad no_grad;
  Tensors parts = parts_of("unpack", packed, variables);
  for (size_t k = 0; k < parts.size(); ++k) {
    parts[k] = VariableState::of(variables[k]).fitted("unpack", parts[k]);
  }
  for (size_t k = 0; k < parts.size(); ++k) variables[k].assign(parts[k]);
}

}  // namespace reel
