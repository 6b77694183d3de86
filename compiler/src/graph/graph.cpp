// The printer and the verifier.
#include <reel/detail/fail.h>
#include <reel/internal/graph.h>
#include <reel/internal/pending.h>

#include <algorithm>
#include <cstring>

#include "core/array.h"

namespace reel::detail {
namespace {

std::string declaration(const Graph& graph, size_t value) {
  const Layout& layout = *graph.values[value].layout;
  return join("%", value, ": ", layout.dtype, " ", shape_of(layout),
              layout.device < 0 ? "" : join(" on ", Device{layout.device}));
}

std::string text_of(const Graph::Use& use) {
  return join(" %", use.value, use.is_taped ? "'" : "", use.entry ? join(*use.entry) : "");
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph)
      : graph_(graph), segments_(graph.values.size()), parents_(segment_count(graph)) {
    for (size_t segment = 1; segment < parents_.size(); ++segment) parents_[segment] = segment - 1;
    for (const Graph::Guard& guard : graph.guards) {
      for (const std::optional<size_t>& next : guard.next) {
        if (next && expect(*next > guard.segment, "a guard leads back to segment ", *next))
          parents_[*next] = guard.segment;
      }
    }
    for (size_t value = 0; value < graph.values.size(); ++value) {
      if (graph.values[value].constant.defined()) define(value, 0);
    }
    for (const std::optional<size_t>& input : graph.inputs) {
      if (input) define(*input, 0);
    }
    for (size_t segment = 0; const Graph::Op& op : graph.ops) {
      expect(op.segment >= std::exchange(segment, op.segment), "segments go back at ",
             about(op.prim).name);
      check(op);
    }
    for (const Graph::Guard& guard : graph.guards) {
      check({guard.condition, false}, guard.segment);
      expect(flaw || graph.values[guard.condition].layout->numel == 1, "%", guard.condition,
             " is no condition");
    }
    for (const Graph::Result& result : graph.results) {
      if (result.use) check(*result.use, result.segment);
      expect(!result.replaces || *result.replaces < graph.inputs.size(),
             "a result replaces no input");
    }
  }

  std::optional<std::string> flaw;

 private:
  bool expect(bool holds, const auto&... words) {
    if (!holds && !flaw) flaw = join(words...);
    return holds;
  }

  void define(size_t value, size_t segment) {
    if (!expect(value < segments_.size(), "there is no %", value)) return;
    expect(!segments_[value], "%", value, " is defined twice");
    segments_[value] = segment;
  }

  [[nodiscard]] bool leads_to(size_t earlier, size_t segment) const {
    while (earlier > 0 && segment > earlier) segment = parents_[segment];
    return earlier == 0 || segment == earlier;
  }

  void check(const Scan& scan, const Graph::Op& op) {
    const Graph& body = scan.body;
    expect(op.inputs.size() == body.inputs.size() && op.outputs.size() == body.results.size() &&
               body.guards.empty() && body.entries.empty(),
           "a scan does not fit its body");
    if (!flaw) flaw = flaw_of(body);
  }

  void check(const Graph::Use& use, size_t segment) {
    const bool is_there = use.value < segments_.size() && segments_[use.value] &&
                          leads_to(*segments_[use.value], segment);
    if (!expect(is_there, "%", use.value, " is used before it is defined")) return;
    expect(!use.is_taped || is_floating(graph_.values[use.value].layout->dtype), "%", use.value,
           " is taped, but is no float");
    expect(!use.entry || (use.is_taped && *use.entry < graph_.entries.size()), "%", use.value,
           " leads to no entry");
  }

  void check(const Graph::Op& op) {
    const Primitive& primitive = about(op.prim);
    for (const Graph::Use& input : op.inputs) check(input, op.segment);
    for (const size_t output : op.outputs) define(output, op.segment);
    if (scan_of(op)) return check(*scan_of(op), op);
    if (op.callee) return;
    expect(!op.outputs.empty() && op.outputs.size() <= primitive.outputs, primitive.name, " has ",
           op.outputs.size(), " outputs");
    if (flaw || !is_elementwise(op.prim)) return;
    expect(op.inputs.size() == primitive.arity, primitive.name, " has ", op.inputs.size(),
           " inputs");
    for (const Graph::Use& input : op.inputs) {
      const Layout& layout = *graph_.values[input.value].layout;
      expect(layout.rank == 0 || same_sizes(layout, *graph_.values[op.outputs[0]].layout), "%",
             input.value, " does not have the shape of its ", primitive.name);
    }
  }

  const Graph& graph_;
  std::vector<std::optional<size_t>> segments_;  // that define the values
  std::vector<size_t> parents_;                  // by segment
};

}  // namespace

size_t segment_count(const Graph& graph) {
  size_t last = 0;
  for (const Graph::Op& op : graph.ops) last = std::max(last, op.segment);
  for (const Graph::Result& result : graph.results) last = std::max(last, result.segment);
  for (const auto& [segment, condition, next] : graph.guards)
    last = std::max({last, segment, next[0].value_or(0), next[1].value_or(0)});
  return last + 1;
}

bool checks_values(Prim prim, const Callee* callee) {
  return callee ? callee->checks_values() : about(prim).fails == Fails::values;
}

bool checks_values(const Graph& graph) {
  return std::ranges::any_of(graph.ops, [](const Graph::Op& op) { return checks_values(op); });
}

std::string to_text(const Graph& graph) {
  std::string text;
  for (const std::optional<size_t>& input : graph.inputs) {
    text += join("input ", input ? declaration(graph, *input) : "undefined", "\n");
  }
  for (size_t value = 0; value < graph.values.size(); ++value) {
    if (graph.values[value].constant.defined())
      text += join("constant ", declaration(graph, value), "\n");
  }
  for (size_t segment = 0; const Graph::Op& op : graph.ops) {
    if (std::exchange(segment, op.segment) != op.segment) text += join("segment ", segment, "\n");
    for (const size_t output : op.outputs)
      text += join(output == op.outputs[0] ? "" : ", ", declaration(graph, output));
    text += join(" = ", op.callee ? op.callee->name() : about(op.prim).name);
    for (const Graph::Use& input : op.inputs) text += text_of(input);
    const Scan* const scan = scan_of(op);
    if (scan && scan->shape.end != ScanShape::End::condition)
      text += join(" over ", scan->shape.length, " rows");
    text += scan ? join(" {\n", to_text(scan->body), "}\n") : "\n";
  }
  for (const auto& [segment, condition, next] : graph.guards) {
    text += join("after segment ", segment, ": if %", condition, " then ",
                 next[1] ? join(*next[1]) : "?", " else ", next[0] ? join(*next[0]) : "?", "\n");
  }
  for (const Graph::Result& result : graph.results) {
    text += join("result", result.use ? text_of(*result.use) : " undefined",
                 result.replaces ? join(" replaces input ", *result.replaces) : "", "\n");
  }
  return text;
}

std::optional<std::string> flaw_of(const Graph& graph) { return Verifier(graph).flaw; }

Tensor alias_of(const Tensor& x) {
  if (!x.defined()) return {};
  return Access::share(Access::array(share_elements(x, force(x))), Access::node(x));
}

}  // namespace reel::detail
