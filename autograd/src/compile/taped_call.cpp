// A compiled call as one entry on the tape. Its gradient is compiled when it is first asked for,
// so a function that is only ever evaluated saves nothing for one.
//
// In a line search, `f(x + t * d)` thus runs the forward program alone. Where `grad` follows, a
// program of two segments runs both passes, and later calls run its first segment at once.
#include <reel/grad.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>

#include "compile/path.h"
#include "trace/tracer.h"

namespace reel::detail::replay {
namespace {

using SharedProgram = std::shared_ptr<const GradientProgram>;

class TapedCall final : public CompoundOp {
 public:
  TapedCall(std::shared_ptr<const TapedPath> path, const Inputs& inputs)
      : path_(std::move(path)),
        is_pulled_(path_->taped_results.back() + 1),
        held_(path_->graph->inputs.size()) {
    inputs_.reserve(held_.size());
    for (size_t k = 0; k < held_.size(); ++k) {
      if (path_->graph->inputs[k]) held_[k] = Access::share(Access::array(*inputs[k]), nullptr);
      inputs_.push_back(&held_[k]);
    }
  }

  /// The next gradient is likely to be of the same pattern as the last, so it saves for that,
  /// unless most of the path has run by now.
  void compute(LastSegment last, Tensor* results) {
    if (last.number == 0) {
      const std::lock_guard lock(path_->mutex);
      if (!path_->both_passes.empty()) chosen_ = path_->both_passes[0];
    }
    chosen_ ? run_forward(results)
            : run_segment(last.frame, last.number, last.inputs.data(), results, false);
  }

  [[nodiscard]] std::string name() const override { return "compiled"; }
  [[nodiscard]] Transparency transparency() const override { return Transparency::primitives; }

  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override {
    const std::lock_guard lock(mutex_);
    gradients.resize(is_pulled_.size());
    std::vector<bool> pattern(gradients.size());
    for (size_t k = 0; k < gradients.size(); ++k) {
      if (!gradients[k].defined()) continue;
      is_pulled_[k] = pattern[k] = true;
      gradients[k] = contiguous(gradients[k]);
    }
    if (modes.taping || is_inspected())
      return tape_again(entry).pull_back(gradients, needed, false);
    pattern.insert(pattern.end(), needed.begin(), needed.end());
    if (!chosen_ || chosen_->pattern != pattern) {
      frame_.reset();
      chosen_ = program_for(pattern, gradients, needed);
    }
    if (!frame_) run_forward(PooledList<Tensor>(forward_count()).data());
    Inputs inputs;
    inputs.reserve(inputs_.size() + gradients.size());
    inputs.assign(inputs_.begin(), inputs_.end());
    for (const Tensor& gradient : gradients) inputs.push_back(&gradient);
    Tensors results(needed.size());
    run_segment(*frame_, 1, inputs.data(), results.data(), false);
    return results;
  }

  /// A minimizer's usual case: the frame that has computed the value goes on to the gradient.
  std::optional<Tensor> gradient(size_t output, size_t input) override {
    const std::lock_guard lock(mutex_);
    const size_t outputs = is_pulled_.size();
    if (!frame_ || !chosen_->unit.defined() || !chosen_->pattern[output] ||
        !chosen_->pattern[outputs + input])
      return {};
    is_pulled_[output] = true;
    Inputs inputs(inputs_.size() + outputs, &chosen_->unit);
    std::ranges::copy(inputs_, inputs.begin());
    PooledList<Tensor> results(path_->sources.size());
    run_segment(*frame_, 1, inputs.data(), results.data(), false);
    return std::move(results[input]);
  }

  Tensor pull_to_output(Entry& entry, Tensors gradients, size_t k) override {
    return tape_again(entry).pull_to_output(std::move(gradients), k);
  }

  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    if (modes.taping || is_inspected()) return tape_again(entry).push_forward(tangents);
    std::vector<int64_t> key{-1};
    Tensors packed = tangents;
    Inputs inputs = inputs_;
    for (Tensor& tangent : packed) {
      key.push_back(tangent.defined() ? 1 : 0);
      if (tangent.defined()) tangent = contiguous(tangent);
      inputs.push_back(&tangent);
    }
    const auto trace = [&](Tracer& tracer, const InnerTape& tape) {
      Tensors seeds;
      for (const Tensor& tangent : packed) seeds.push_back(tracer.add_input(tangent));
      for (const Tensor& result : tape.push_forward(seeds)) tracer.add_result(result);
    };
    Tensors results(forward_count());
    run_segment(*borrow_frame(*product_program(key, std::ref(trace))), 0, inputs.data(),
                results.data(), false);
    return results;
  }
  [[nodiscard]] int64_t compiled_op_count() const override { return path_->small_op_count; }

  Tensor products(const ProductsWanted& wanted) override {
    const std::shared_ptr<const Program> program = product_program(
        {static_cast<int64_t>(wanted.output), static_cast<int64_t>(wanted.input),
         wanted.seeds.defined() ? wanted.seeds.size(0) : 0, wanted.weights.defined() ? 1 : 0},
        [&](Tracer& tracer, const InnerTape& tape) { trace_products(wanted, tracer, tape); });
    Inputs inputs = inputs_;
    inputs.push_back(&wanted.seeds);
    inputs.push_back(&wanted.weights);
    Tensor result;
    run_segment(*borrow_frame(*program), 0, inputs.data(), &result, false);
    return result;
  }

  std::optional<InnerTape> opened(Entry& entry) override { return tape_again(entry); }

  /// In eager mode, a result that has taken no part in a pass may still have its own.
  bool release() noexcept override {
    const std::lock_guard lock(mutex_);
    frame_.reset();
    results_.clear();
    return std::ranges::all_of(path_->taped_results, [&](size_t k) { return is_pulled_[k]; });
  }

 private:
  [[nodiscard]] size_t forward_count() const { return path_->graph->results.size(); }

  void run_forward(Tensor* results) {
    BorrowedFrame frame = borrow_frame(*chosen_->program);
    run_segment(*frame, 0, inputs_.data(), results, false);
    results_.assign(results, results + forward_count());
    frame_ = std::move(frame);
  }

  /// Runs the graph on the tape. The inputs have no entries yet; `links` has one for each source.
  [[nodiscard]] InnerTape interpreted(Tensors inputs, Tensors links) const {
    Tensors entries(path_->graph->entries.size());
    for (size_t k = 0; const auto [is_input, position] : path_->sources) {
      Tensor& target = is_input ? inputs[position] : entries[position];
      target = Access::share(Access::array(target), Access::node(links[k++]));
    }
    const Scoped outside_rules(running_entry, nullptr);
    return {interpret(*path_->graph, {inputs, entries}, path_->graph->results), std::move(links)};
  }

  /// For a derivative that is itself taped or traced. The ops repeat what has been, random draws
  /// included, so no observer takes them for new ones.
  [[nodiscard]] InnerTape tape_again(Entry& entry) const {
    const Unobserved unobserved;
    return interpreted({held_.begin(), held_.end()},
                       {entry.inputs(), entry.inputs() + entry.input_count});
  }

  SharedProgram program_for(const std::vector<bool>& pattern, const Tensors& cotangents,
                            const std::vector<bool>& needed) const {
    constexpr size_t most_kept = 8;
    const std::lock_guard lock(path_->mutex);
    auto& all = path_->both_passes;
    auto found = std::ranges::find(all, pattern, &GradientProgram::pattern);
    if (found == all.end()) {
      auto made = std::make_shared<GradientProgram>(
          GradientProgram{pattern, compiler::program_of(graph_of_both_passes(cotangents, needed))});
      const auto only = std::ranges::find_if(cotangents, &Tensor::defined);
      if (std::ranges::count_if(cotangents, &Tensor::defined) == 1 && only->numel() == 1)
        made->unit = ones_like(*only);
      if (all.size() == most_kept) all.pop_back();
      found = all.insert(all.end(), std::move(made));
    }
    std::rotate(all.begin(), found, found + 1);
    return all[0];
  }

  [[nodiscard]] InnerTape traced_by(Tracer& tracer) const {
    tracer.graph.rounds_to_bf16 = path_->graph->rounds_to_bf16;
    Tensors inputs, links;
    for (const Tensor& input : held_) inputs.push_back(tracer.add_input(input));
    // Each source gets a fresh entry, since two may be the same in this call and not in a later
    // one.
    std::generate_n(std::back_inserter(links), path_->sources.size(),
                    [] { return fresh_root({}); });
    return interpreted(inputs, links);
  }

  [[nodiscard]] std::shared_ptr<const Program> product_program(
      const std::vector<int64_t>& key,
      const std::function<void(Tracer&, const InnerTape&)>& trace) const {
    constexpr size_t most_kept = 8;
    const std::lock_guard lock(path_->mutex);
    std::vector<ProductProgram>& all = path_->products;
    if (const auto found = std::ranges::find(all, key, &ProductProgram::wanted); found != all.end())
      return found->program;
    const NoGrad no_grad;
    Tracer tracer;
    trace(tracer, traced_by(tracer));
    if (all.size() == most_kept) all.pop_back();
    return all.insert(all.begin(), {key, compiler::program_of(std::move(tracer.graph))})->program;
  }

  void trace_products(const ProductsWanted& wanted, Tracer& tracer, const InnerTape& tape) const {
    const Tensor seeds = tracer.add_input(wanted.seeds), weights = tracer.add_input(wanted.weights);
    const Source source = path_->sources[wanted.input];
    const auto is_source = [&](const Graph::Use& use) {
      return source.is_input ? use.value == path_->graph->inputs[source.position]
                             : use.entry == source.position;
    };
    const auto takes_whole = [&](const Graph::Op& op) {
      return op.prim != Prim::view && std::ranges::any_of(op.inputs, is_source);
    };
    const Tensor root =
        Access::share(Access::array(wanted.x), Access::node(tape.sources[wanted.input]));
    Tensor y = tape.outputs[wanted.output];
    if (weights.defined()) y = weighted_gradient({y}, {weights}, root);
    tracer.add_result(contiguous(
        traced_products(y, root, seeds, std::ranges::none_of(path_->graph->ops, takes_whole))));
  }

  [[nodiscard]] Graph graph_of_both_passes(const Tensors& cotangents,
                                           const std::vector<bool>& needed) const {
    Tracer tracer;
    const InnerTape tape = traced_by(tracer);
    Tensors seeds;
    for (const Tensor& result : tape.outputs) tracer.add_result(result);
    tracer.start_next_segment();
    for (const Tensor& cotangent : cotangents)
      seeds.push_back(tracer.add_input(Access::share(Access::array(cotangent), nullptr)));
    for (const Tensor& gradient : tape.pull_back(seeds, needed, false)) tracer.add_result(gradient);
    return std::move(tracer.graph);
  }

  std::shared_ptr<const TapedPath> path_;
  std::mutex mutex_;
  PooledList<bool> is_pulled_;  // by result
  PooledList<Tensor> held_, results_;
  Inputs inputs_;  // the addresses of those held
  SharedProgram chosen_;
  BorrowedFrame frame_;  // of `chosen_`, whose first segment has run
};

}  // namespace

void run_taped(const std::shared_ptr<const TapedPath>& path, LastSegment last, const Inputs& inputs,
               const Inputs& links, Tensor* results) {
  auto call = std::allocate_shared<TapedCall>(PooledAllocator<TapedCall>(), path, inputs);
  call->compute(last, results);
  tape_results(std::move(call), links, path->taped_results, results);
}

}  // namespace reel::detail::replay
