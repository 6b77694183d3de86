#include "nested/procedure.h"

#include <reel/detail/foreign.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include "nested/batched_graph.h"
#include "trace/tracer.h"

namespace reel::detail {
namespace {

class TapedProcedure final : public CompoundOp {
 public:
  TapedProcedure(std::shared_ptr<const Procedure> procedure, const Tensors& operands)
      : procedure_(std::move(procedure)), operands_(detached(operands)) {}

  [[nodiscard]] std::string name() const override { return procedure_->name(); }
  [[nodiscard]] Transparency transparency() const override {
    return procedure_->identity.is_recordable ? Transparency::primitives : Transparency::host_code;
  }
  Tensors pull_back(Entry& entry, Tensors gradients, const Dependence& needed) override {
    const Scoped outside_rules(running_entry, nullptr);
    return procedure_->pull_back(linked_to_inputs(operands_, entry), gradients, needed);
  }
  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    const Scoped outside_rules(running_entry, nullptr);
    return procedure_->push_forward(linked_to_inputs(operands_, entry), tangents);
  }

 private:
  std::shared_ptr<const Procedure> procedure_;
  Tensors operands_;
};

bool is_taped_call(const Tensors& operands) {
  return modes.taping && std::ranges::any_of(operands, &Tensor::requires_grad);
}

/// From the operands and then the tangents, to a tangent for each float output. The other outputs
/// stay as they are.
ListFunction pushed_forward(ListFunction f, Dependence moving) {
  return [f = std::move(f), moving = std::move(moving)](const Tensors& given) {
    const InnerTape tape = tape_of(f, part_of(given, 0, moving.size()), moving);
    Tensors results = tape.push_forward(with_gaps(std::span(given).subspan(moving.size()), moving));
    for (size_t k = 0; k < results.size(); ++k) {
      const Tensor& output = tape.outputs[k];
      if (!results[k].defined())
        results[k] = is_floating(output.dtype()) ? zeros_like(output) : output;
    }
    return results;
  };
}

}  // namespace

ListFunction pulled_back(ListFunction f, Dependence needed, Dependence seeded) {
  return [f = std::move(f), needed = std::move(needed),
          seeded = std::move(seeded)](const Tensors& given) {
    const InnerTape tape = tape_of(f, part_of(given, 0, needed.size()), needed);
    const Tensors gradients =
        tape.pull_back(with_gaps(std::span(given).subspan(needed.size()), seeded), needed, false);
    Tensors results;
    for (size_t k = 0; k < needed.size(); ++k) {
      if (needed[k])
        results.push_back(gradients[k].defined() ? gradients[k] : zeros_like(given[k]));
    }
    std::ranges::copy_if(tape.outputs, std::back_inserter(results),
                         [](const Tensor& output) { return !is_floating(output.dtype()); });
    return results;
  };
}

Identity Identity::with(std::initializer_list<int64_t> more, const Dependence& marks) const {
  Identity longer = *this;
  longer.words.insert(longer.words.end(), more);
  longer.words.insert(longer.words.end(), marks.begin(), marks.end());
  return longer;
}

bool Identity::is_same(const Identity& other) const {
  if (name != other.name || words != other.words) return false;
  return source == other.source || (source && other.source && source->is_same(*other.source));
}

bool Procedure::is_same(const Callee& other) const {
  return typeid(*this) == typeid(other) &&
         identity.is_same(static_cast<const Procedure&>(other).identity);
}

Tensors Procedure::apply(Tensors operands) const {
  for (Tensor& operand : operands) {
    if (!operand.defined()) continue;
    identity.is_recordable
        ? void(operand = contiguous(operand))
        : void(Observer::notify(&Observer::on_host_read, name().c_str(), operand));
  }
  if (std::optional<Tensors> known = intercepted(operands))
    return conclude(operands, std::move(*known));
  Tensors outputs = evaluate_unobserved(*this, operands);
  // It may keep what it gives, and a tracer must be the last to hold its own values.
  return conclude(operands, is_observed() ? hidden_copies(std::move(outputs)) : std::move(outputs));
}

std::optional<Tensors> Procedure::intercepted(const Tensors& operands) const {
  TapeObserver* const observer = TapeObserver::innermost();
  if (!observer || !identity.is_recordable) return {};
  return observer->intercept_nested_call(*this, operands, is_taped_call(operands));
}

Tensors Procedure::conclude(const Tensors& operands, Tensors outputs) const {
  Tensor whole;
  if (is_taped_call(operands)) {
    whole = tape_compound(std::make_shared<TapedProcedure>(shared_from_this(), operands), operands);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (is_floating(outputs[k].dtype())) project(whole, k, outputs[k]);
    }
  }
  if (identity.is_recordable) {
    Observer::notify(&TapeObserver::on_nested_call,
                     NestedCall{shared_from_this(), operands, whole, outputs});
  }
  return outputs;
}

Tensors Procedure::apply_batched(Tensors operands, const Dependence& mapped,
                                 const Chunk& chunk) const {
  if (!takes_mark(mapped, chunk.dependence_rule())) return apply(std::move(operands));
  return chunk.size ? on_batch(std::move(operands), mapped, chunk) : Tensors();
}

Tensors FunctionProcedure::pull_back(const Tensors& operands, const Tensors& gradients,
                                     const Dependence& needed) const {
  const Dependence seeded = which_defined(gradients);
  if (!has_any(needed) || !has_any(seeded)) return Tensors(operands.size());
  const auto transform = [=](ListFunction f) { return pulled_back(std::move(f), needed, seeded); };
  return with_gaps(apply_transformed(identity.with({derivation::pulled}, needed).with({}, seeded),
                                     transform, joined(operands, only_defined(gradients))),
                   needed);
}

Tensors FunctionProcedure::push_forward(const Tensors& operands, const Tensors& tangents) const {
  const Dependence moving = which_defined(tangents);
  const auto transform = [=](ListFunction f) { return pushed_forward(std::move(f), moving); };
  return apply_transformed(identity.with({derivation::pushed}, moving), transform,
                           joined(operands, only_defined(tangents)));
}

InnerTape tape_of(const ListFunction& f, Tensors operands, const Dependence& live) {
  if (!modes.taping) operands = detached(std::move(operands));
  Tensors sources(operands.size());
  for (size_t k = 0; k < operands.size(); ++k) {
    if (live[k]) sources[k] = operands[k] = fresh_root(operands[k]);
  }
  const Scoped taping(modes.taping, true);
  return {f(operands), std::move(sources)};
}

ListFunction batched(ListFunction f, Dependence mapped, const Chunk& chunk) {
  return [f = std::move(f), mapped = std::move(mapped), chunk](const Tensors& operands) {
    const Graph graph = [&] {
      const Unobserved unobserved;
      Tensors samples = detached(operands);
      for (size_t k = 0; k < samples.size(); ++k) {
        if (mapped[k]) samples[k] = samples[k][0];
        if (operands[k].requires_grad()) samples[k] = fresh_root(samples[k]);
      }
      return graph_of(f, samples);
    }();
    const Dependence marks = dependence_in(graph, mapped, chunk.dependence_rule());
    Tensors results = interpret_batched(graph, operands, graph.results, marks, chunk);
    for (size_t k = 0; k < results.size(); ++k) {
      if (!marks[graph.results[k].use->value]) results[k] = repeated(results[k], chunk);
    }
    return results;
  };
}

Tensors hidden_copies(Tensors list) {
  const Unobserved unobserved;
  for (Tensor& each : list) {
    if (each.defined()) each = packed_copy("custom_op", each);
  }
  return list;
}

}  // namespace reel::detail
