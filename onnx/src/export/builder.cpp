#include "export/builder.h"

#include <reel/factories.h>

namespace reel::detail::onnx {

Symbol Builder::declare(DType dtype, const std::string& name) {
  if (!name.empty() && !taken_.insert(name).second) refuse("two values are named \"", name, "\"");
  names_.push_back(name.empty() ? join("/", names_.size()) : name);
  return {this, static_cast<uint32_t>(names_.size() - 1), dtype};
}

void Builder::add_node(const char* op, std::span<const Symbol> inputs,
                       std::span<const Symbol> outputs, Attrs attributes) {
  NodeProto& node = graph.nodes.emplace_back(NodeProto{op, {}, {}, attributes});
  for (const Symbol each : inputs) node.inputs.push_back(name_of(each));
  for (const Symbol each : outputs) node.outputs.push_back(name_of(each));
}

Symbol Builder::constant(const Tensor& value) {
  const Symbol output = declare(value.dtype());
  add_node("Constant", {}, {&output, 1}, {{"value", value.detach().to(cpu)}});
  return output;
}

Symbol Builder::number(Scalar value, DType dtype) { return constant(scalar_tensor(value, dtype)); }
Symbol Builder::integers(const Integers& values) { return constant(tensor(values)); }

Symbol call(const char* op, std::initializer_list<Symbol> inputs, Attrs attributes) {
  const Symbol model = std::string_view(op) == "Where" ? inputs.end()[-1] : *inputs.begin();
  const Symbol output = model.builder->declare(model.dtype);
  model.builder->add_node(op, inputs, {&output, 1}, attributes);
  return output;
}

Symbol call_with_list(const char* op, Symbol x, const Integers& list, Attrs attributes) {
  return call(op, {x, x.builder->integers(list)}, attributes);
}

Symbol with_dtype(Symbol x, DType dtype) { return {x.builder, x.id, dtype}; }

Symbol cast(Symbol x, DType dtype) {
  return x.dtype == dtype ? x : with_dtype(call("Cast", {x}, {{"to", code_of(dtype)}}), dtype);
}

Symbol widened(Symbol x) { return x.dtype < i32 ? cast(x, i32) : x; }

Symbol Term::beside(const Term& other) const {
  if (symbol_) return symbol_;
  const Symbol model = other.symbol_;
  return model.builder->number(
      is_floating(model.dtype) ? Scalar(number_) : Scalar(static_cast<int64_t>(number_)),
      model.dtype);
}

Symbol combine(const char* op, Term a, Term b) { return call(op, {a.beside(b), b.beside(a)}); }
Symbol operator+(Term a, Term b) { return combine("Add", a, b); }
Symbol operator-(Term a, Term b) { return combine("Sub", a, b); }
Symbol operator*(Term a, Term b) { return combine("Mul", a, b); }
Symbol operator/(Term a, Term b) { return combine("Div", a, b); }
Symbol is_equal(Term a, Term b) { return with_dtype(combine("Equal", a, b), boolean); }
Symbol is_less(Term a, Term b) { return with_dtype(combine("Less", a, b), boolean); }

Symbol choose(Symbol condition, Term a, Term b) {
  return call("Where", {condition, a.beside(b), b.beside(a)});
}

}  // namespace reel::detail::onnx
