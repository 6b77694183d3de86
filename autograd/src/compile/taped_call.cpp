// A compiled call as one entry on the tape. Its gradient is compiled when it is first asked for,
// so a function that is only ever evaluated saves nothing for one.
#include <reel/detail/jacobians.h>
#include <reel/detail/subtape.h>
#include <reel/grad.h>
#include <reel/ops.h>

#include <algorithm>

#include "compile/recording.h"
#include "tracer.h"

namespace reel::detail {
namespace {

using SharedProgram = std::shared_ptr<const GradientProgram>;

class TapedCall final : public WholeOp {
 public:
  TapedCall(std::shared_ptr<const Path> path, const Inputs& inputs)
      : path_(std::move(path)), is_pulled_(path_->result_count), held_(path_->graph.inputs.size()) {
    inputs_.reserve(held_.size());
    for (size_t k = 0; k < held_.size(); ++k) {
      if (path_->graph.inputs[k]) held_[k] = Access::share(Access::array(*inputs[k]), nullptr);
      inputs_.push_back(&held_[k]);
    }
  }

  /// The next gradient is likely to be of the same pattern as the last, so it saves for that,
  /// unless most of the path has run by now.
  void compute(Frame& frame, size_t segment, const Inputs& inputs, Tensor* results) {
    if (segment == 0) {
      const std::lock_guard lock(path_->mutex);
      if (!path_->both_passes.empty()) chosen_ = path_->both_passes[0];
    }
    chosen_ ? run_forward(results) : run_segment(frame, segment, inputs.data(), results, false);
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

  Tensor pull_to_output(Entry& entry, Tensors gradients, size_t k) override {
    return tape_again(entry).pull_to_output(std::move(gradients), k);
  }

  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    return tape_again(entry).push_forward(tangents);
  }

  Tensor products(const ProductsWanted& wanted) override {
    if (!path_->taping.sources[wanted.input].is_input) return {};
    const std::shared_ptr<const Program> program = product_program(wanted);
    Inputs inputs = inputs_;
    inputs.push_back(&wanted.seeds);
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
    return std::ranges::all_of(path_->taping.taped_results,
                               [&](size_t k) { return is_pulled_[k]; });
  }

 private:
  [[nodiscard]] size_t forward_count() const { return path_->graph.results.size(); }

  void run_forward(Tensor* results) {
    BorrowedFrame frame = borrow_frame(*chosen_->program);
    run_segment(*frame, 0, inputs_.data(), results, false);
    results_.assign(results, results + forward_count());
    frame_ = std::move(frame);
  }

  /// Runs the graph on the tape. The inputs have no entries yet; `links` has one for each source.
  [[nodiscard]] InnerTape interpreted(Tensors inputs, Tensors links) const {
    for (size_t k = 0; const Taping::Source& source : path_->taping.sources) {
      const Tensor& link = links[k++];
      if (source.is_input)
        inputs[source.place] =
            Access::share(Access::array(inputs[source.place]), Access::node(link));
    }
    const Scoped outside_rules(running_entry, nullptr);
    return {interpret(path_->graph, inputs, path_->graph.results), std::move(links)};
  }

  /// For a derivative that is itself taped or traced. The ops repeat what has been, random draws
  /// included, so no observer takes them for new ones.
  [[nodiscard]] InnerTape tape_again(Entry& entry) const {
    const Scoped unobserved(modes.observer, nullptr);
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
          GradientProgram{pattern, program_of(graph_of_both_passes(cotangents, needed))});
      if (all.size() == most_kept) all.pop_back();
      found = all.insert(all.end(), std::move(made));
    }
    std::rotate(all.begin(), found, found + 1);
    return all[0];
  }

  [[nodiscard]] InnerTape traced_by(Tracer& tracer) const {
    Tensors inputs, links;
    for (const Tensor& input : held_) inputs.push_back(tracer.add_input(input));
    // Fresh entries for the inputs, as this call's may be the same where a later call's are not.
    for (const Taping::Source& source : path_->taping.sources) {
      links.push_back(source.is_input ? fresh_root({}) : path_->graph.entries[source.place]);
    }
    return interpreted(inputs, links);
  }

  [[nodiscard]] std::shared_ptr<const Program> product_program(const ProductsWanted& wanted) const {
    constexpr size_t most_kept = 4;
    const std::tuple key(wanted.output, wanted.input,
                         wanted.seeds.defined() ? wanted.seeds.size(0) : 0);
    const std::lock_guard lock(path_->mutex);
    std::vector<ProductProgram>& all = path_->products;
    if (const auto found = std::ranges::find(all, key, &ProductProgram::wanted); found != all.end())
      return found->program;
    const NoGrad no_grad;
    Tracer tracer;
    const InnerTape tape = traced_by(tracer);
    const Tensor seeds = tracer.add_input(wanted.seeds);
    const size_t x = *path_->graph.inputs[path_->taping.sources[wanted.input].place];
    const auto takes_whole = [&](const Graph::Op& op) {
      return op.prim != Prim::view && std::ranges::count(op.inputs, x, &Graph::Use::value) > 0;
    };
    const Tensor root =
        Access::share(Access::array(wanted.x), Access::node(tape.sources[wanted.input]));
    tracer.add_result(
        contiguous(traced_products(tape.outputs[wanted.output], root, seeds,
                                   std::ranges::none_of(path_->graph.ops, takes_whole))));
    if (all.size() == most_kept) all.pop_back();
    return all.insert(all.begin(), {key, program_of(std::move(tracer.graph))})->program;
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

  std::shared_ptr<const Path> path_;
  std::mutex mutex_;
  std::vector<bool> is_pulled_;  // by result
  PooledList<Tensor> held_, results_;
  Inputs inputs_;  // the addresses of those held
  SharedProgram chosen_;
  BorrowedFrame frame_;  // of `chosen_`, whose first segment has run
};

}  // namespace

void run_taped(const std::shared_ptr<const Path>& path, Frame& frame, size_t segment,
               const Inputs& inputs, Tensor* results) {
  auto call = std::allocate_shared<TapedCall>(PooledAllocator<TapedCall>(), path, inputs);
  call->compute(frame, segment, inputs, results);
  path->tape(std::move(call), inputs, path->taping.taped_results, results);
}

}  // namespace reel::detail
