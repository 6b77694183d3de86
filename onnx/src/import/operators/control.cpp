// The operators that hold graphs.
#include <reel/internal/observer.h>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

const Subgraph& subgraph_of(const Invocation& node, const char* name) {
  size_t place = 0;
  for (const AttributeProto& each : node.operation.attributes) {
    if (each.graph && each.name == name) return node.operation.subgraphs[place];
    if (each.graph) ++place;
  }
  refuse("needs a graph as ", name);
}

void set_output(const Invocation& node, size_t k, const Value& value) {
  if (node.wants(k)) node.run.values[node.operation.outputs[k]] = value;
}

void require_outputs(const Invocation& node, const Subgraph& graph) {
  if (graph.outputs.size() != node.operation.outputs.size())
    refuse("has ", node.operation.outputs.size(), " outputs, and its graph ", graph.outputs.size());
}

/// A condition that depends on values is a branch to `compile`.
bool holds(const Value& condition) {
  if (!condition.tensor.defined()) refuse("its condition is no tensor");
  const Unobserved unobserved(condition.is_known);
  return static_cast<bool>(condition.tensor);
}

Results choose(const Invocation& node) {
  const Subgraph& branch = subgraph_of(node, holds(node.value(0)) ? "then_branch" : "else_branch");
  require_outputs(node, branch);
  node.run.execute(branch);
  for (size_t k = 0; k < branch.outputs.size(); ++k)
    set_output(node, k, node.run.values[branch.outputs[k]]);
  return Tensors();
}

/// How a scan goes through one of its inputs or outputs.
struct ScanShape {
  ScanShape(const Invocation& node, const char* axes, const char* directions, size_t k, int rank) {
    const Integers places = node.list(axes), ways = node.list(directions);
    axis = wrap_axis(axes, k < places.size() ? places[k] : 0, rank);
    is_reversed = k < ways.size() && ways[k] != 0;
  }
  [[nodiscard]] Tensor oriented(const Tensor& x) const { return is_reversed ? flip(x, axis) : x; }

  int axis;
  bool is_reversed;
};

Results loop_over_rows(const Invocation& node) {
  const Subgraph& body = subgraph_of(node, "body");
  require_outputs(node, body);
  const auto row_count = static_cast<size_t>(node.integer("num_scan_inputs"));
  const size_t carry_count = node.size() - row_count;
  if (row_count < 1 || row_count > node.size() || body.inputs.size() != node.size() ||
      body.outputs.size() < carry_count)
    refuse("its inputs do not fit its body");
  Tensors carries = node.all();
  std::vector<Tensors> collected(body.outputs.size() - carry_count);
  Tensors scanned;
  std::vector<int> axes;
  for (size_t k = 0; k < row_count; ++k) {
    const Tensor& x = carries[carry_count + k];
    const ScanShape course(node, "scan_input_axes", "scan_input_directions", k, x.ndim());
    scanned.push_back(course.oriented(x));
    axes.push_back(course.axis);
    if (x.size(axes[k]) == 0 || x.size(axes[k]) != scanned[0].size(axes[0]))
      refuse("needs inputs of one length, of at least 1");
  }
  std::vector<Value>& values = node.run.values;
  for (int64_t t = 0; t < scanned[0].size(axes[0]); ++t) {
    for (size_t k = 0; k < carry_count; ++k) values[body.inputs[k]] = {carries[k]};
    for (size_t k = 0; k < row_count; ++k)
      values[body.inputs[carry_count + k]] = {select(scanned[k], axes[k], t)};
    node.run.execute(body);
    for (size_t k = 0; k < body.outputs.size(); ++k)
      (k < carry_count ? carries[k] : collected[k - carry_count].emplace_back()) =
          values[body.outputs[k]].tensor;
  }
  for (size_t k = 0; k < carry_count; ++k) set_output(node, k, {carries[k]});
  for (size_t k = 0; k < collected.size(); ++k) {
    const ScanShape course(node, "scan_output_axes", "scan_output_directions", k,
                           collected[k][0].ndim() + 1);
    set_output(node, carry_count + k, {course.oriented(stack(collected[k], course.axis))});
  }
  return Tensors();
}

/// What no round has given a row to has the sizes that the body declares, and 0 for open ones.
Value stacked_rounds(const Invocation& node, Tensors rows, const ValueInfoProto& declared) {
  for (Tensor& row : rows) row = row.defined() ? row.to(node.device) : row;
  if (!rows.empty()) return {stack(rows)};
  Shape shape{0};
  for (const Dimension& each : declared.shape.value_or(std::vector<Dimension>()))
    shape.push_back(std::max<int64_t>(each.size, 0));
  return {zeros(shape, node.dtype(declared.type != 0 ? declared.type : code_of(f32)), node.device)};
}

/// The body takes the round's number, the condition and the carries. It gives the last two, and
/// then a row of each further output.
Results loop_while(const Invocation& node) {
  const Subgraph& body = subgraph_of(node, "body");
  const size_t carry_count = body.inputs.size() - 2;
  if (body.inputs.size() < 2 || std::max<size_t>(node.size(), 2) != body.inputs.size() ||
      body.outputs.size() <= carry_count ||
      body.outputs.size() != node.operation.outputs.size() + 1)
    refuse("its inputs and outputs do not fit its body");
  if (!node.has(0) && !node.has(1)) refuse("has neither a count nor a condition, so it never ends");
  const int64_t rounds = node.has(0) ? node.whole_number(0) : INT64_MAX;
  const auto known = [](Scalar value, DType dtype) {
    const Unobserved unobserved(!is_exporting());
    return Value{scalar_tensor(value, dtype), true};
  };
  std::vector<Value> state{node.has(1) ? node.value(1) : known(true, boolean)};
  for (size_t k = 0; k < carry_count; ++k) state.push_back(node.value(2 + k));
  std::vector<Tensors> rows(body.outputs.size() - state.size());
  std::vector<Value>& values = node.run.values;
  for (int64_t round = 0; round < rounds && (!node.has(1) || holds(state[0])); ++round) {
    values[body.inputs[0]] = known(round, i64);
    for (size_t k = 0; k < state.size(); ++k) values[body.inputs[1 + k]] = state[k];
    node.run.execute(body);
    for (size_t k = 0; k < state.size(); ++k) state[k] = values[body.outputs[k]];
    for (size_t k = 0; k < rows.size(); ++k)
      rows[k].push_back(values[body.outputs[state.size() + k]].tensor);
  }
  for (size_t k = 0; k < carry_count; ++k) set_output(node, k, state[1 + k]);
  for (size_t k = 0; k < rows.size(); ++k)
    set_output(node, carry_count + k,
               stacked_rounds(node, rows[k], body.declared_outputs[state.size() + k]));
  return Tensors();
}

constexpr Operator control_rows[] = {
    {"Loop body", loop_while, 0b11, Operator::Kind::control},
    {"If then_branch else_branch", choose, all_inputs, Operator::Kind::control},
    {"Scan body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     loop_over_rows, 0, Operator::Kind::control},
};

}  // namespace

Operators control_operators() { return control_rows; }

}  // namespace reel::detail::onnx
