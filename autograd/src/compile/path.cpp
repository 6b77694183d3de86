#include "compile/path.h"

#include <reel/detail/fail.h>
#include <reel/detail/thread_state.h>

#include <algorithm>
#include <set>

namespace reel::detail::replay {

std::shared_ptr<const Program> TapedPath::latest_gradient_program() const {
  const std::lock_guard lock(mutex);
  return both_passes.empty() ? nullptr : both_passes[0]->program;
}

std::shared_ptr<const TapedPath> taped_path(std::shared_ptr<const Graph> graph,
                                            std::vector<Source> sources,
                                            std::vector<size_t> taped_results) {
  auto path = std::make_shared<TapedPath>();
  path->graph = std::move(graph);
  constexpr int64_t most_small_elements = 256;
  path->small_op_count = std::ranges::count_if(path->graph->ops, [&](const Graph::Op& op) {
    return path->graph->values[op.outputs[0]].layout->numel <= most_small_elements;
  });
  path->sources = std::move(sources);
  path->taped_results = std::move(taped_results);
  return path;
}

void tape_results(SharedOp op, const Inputs& links, const std::vector<size_t>& chosen,
                  Tensor* results) {
  const Tensor whole = tape_compound(std::move(op), links);
  for (const size_t k : chosen) project(whole, k, results[k]);
}

std::string signature_of(const FlatCall& call) {
  std::string text;
  for (const Tensor* x : call.tensors) {
    if (!text.empty()) text += ", ";
    text += !x->defined() ? "undefined"
                          : join(x->dtype(), " ", x->shape(), x->is_contiguous() ? "" : " strided",
                                 x->device().is_gpu() ? join(" on ", x->device()) : "",
                                 x->requires_grad() ? " on the tape" : "");
  }
  return join("(", text, modes.taping ? ")" : ") under NoGrad");
}

void refuse_to_run_eagerly(std::string_view reason) {
  fail("compile", "cannot replay the function, because ", reason,
       "; without strict it runs eagerly");
}

std::optional<Obstacle> obstacle_in(const Graph& graph) {
  std::set<int> gpus;
  for (const Graph::Value& value : graph.values) {
    if (value.layout->device >= 0) gpus.insert(value.layout->device);
  }
  return gpus.size() > 1 ? std::optional(unsupported("uses several GPUs")) : std::nullopt;
}

std::optional<Obstacle> obstacle_to_guard(size_t guard_count, bool takes_branches) {
  if (!takes_branches)
    return Obstacle{Obstacle::Kind::host_read, "bool",
                    "; {.branches = true} records through if and while"};
  if (guard_count == most_guards) return unsupported(join("takes over ", most_guards, " branches"));
  return {};
}

}  // namespace reel::detail::replay
