// A compiled call as one entry on the tape. Its gradient is compiled when it is first asked for,
// so a function that is only ever evaluated saves nothing for one.
#include <reel/detail/backward.h>
#include <reel/ops.h>

#include <algorithm>

#include "compile/recording.h"
#include "entry.h"

namespace reel::detail {
namespace {

using SharedProgram = std::shared_ptr<const GradientProgram>;

/// One gradient for each root that is on the tape, if the cotangents reach it.
Tensors gradients_of(const Tensors& results, const Tensors& cotangents, const Tensors& roots,
                     BackwardOptions options) {
  const Scoped taping(modes.recording, true);
  Tensor output, seed;
  const bool is_single = std::ranges::count_if(cotangents, &Tensor::defined) == 1;
  for (size_t k = 0; k < cotangents.size(); ++k) {
    if (!cotangents[k].defined() || !results[k].requires_grad()) continue;
    Tensor term = is_single ? results[k] : sum(results[k] * cotangents[k]).to(f64);
    output = output.defined() ? output + term : std::move(term);
    seed = is_single ? cotangents[k] : ones_like(output);
  }
  Tensors targets, all(roots.size());
  std::ranges::copy_if(roots, std::back_inserter(targets), &Tensor::requires_grad);
  if (!output.defined()) return all;
  Tensors found = Backward("backward", output, targets).reached_gradients(seed, options);
  for (size_t k = 0, next = 0; k < roots.size(); ++k) {
    if (roots[k].requires_grad()) all[k] = std::move(found[next++]);
  }
  return all;
}

class TapedCall final : public WholeOp {
 public:
  TapedCall(std::shared_ptr<const Recording> recording, const Recording::Inputs& inputs)
      : recording_(std::move(recording)), pulled_(recording_->result_count) {
    // Captured tensors stay with the recording, which counts their owners.
    held_.reserve(inputs.size());
    inputs_.reserve(inputs.size() + recording_->result_count);
    for (size_t k = 0; k < inputs.size(); ++k) {
      const bool is_captured = k + recording_->captures.size() >= inputs.size();
      inputs_.push_back(
          is_captured ? inputs[k]
                      : &held_.emplace_back(Access::share(Access::array(*inputs[k]), nullptr)));
    }
  }

  /// The next gradient is likely to be of the same pattern as the last, so it saves for that.
  void compute(Tensor* results) {
    {
      const std::lock_guard lock(recording_->mutex);
      if (!recording_->gradient_programs.empty()) chosen_ = recording_->gradient_programs[0];
    }
    if (!chosen_) return Program::Run(*recording_->program)(0, inputs_.data(), results, false);
    run_.emplace(chosen_->program)(0, inputs_.data(), results, false);
    results_.assign(results, results + forward_count());
  }

  [[nodiscard]] std::string name() const override { return "compiled"; }
  [[nodiscard]] bool can_tape_pullback() const override { return true; }

  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override {
    const std::lock_guard lock(mutex_);
    gradients.resize(pulled_.size());
    std::vector<bool> pattern(gradients.size());
    for (size_t k = 0; k < gradients.size(); ++k) {
      if (!gradients[k].defined()) continue;
      pulled_[k] = pattern[k] = true;
      gradients[k] = contiguous(gradients[k]);
    }
    if (modes.recording || modes.observer || modes.widening)
      return through_apply(entry, gradients, needed);
    pattern.insert(pattern.end(), needed.begin(), needed.end());
    if (!chosen_ || chosen_->pattern != pattern) {
      run_.reset();
      chosen_ = program_for(pattern, gradients, needed);
    }
    PooledList<Tensor> results(forward_count() + needed.size());
    if (!run_) {
      try {
        run_.emplace(chosen_->program)(0, inputs_.data(), results.data(), false);
      } catch (...) {
        run_.reset();
        throw;
      }
      results_.assign(results.begin(), results.end());
    }
    Recording::Inputs inputs = inputs_;
    for (const Tensor& gradient : gradients) inputs.push_back(&gradient);
    (*run_)(1, inputs.data(), results.data(), false);
    return {std::move_iterator(results.end() - std::ssize(needed)),
            std::move_iterator(results.end())};
  }

  /// In eager mode, a result that has taken no part in a pass may still have its own.
  bool release() noexcept override {
    const std::lock_guard lock(mutex_);
    run_.reset();
    results_.clear();
    for (size_t k = 0; k < pulled_.size(); ++k) {
      if (!pulled_[k] && recording_->script.result_links[k] >= 0) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] size_t forward_count() const { return recording_->script.result_links.size(); }

  /// Runs the recorded ops again on the tape, so that their gradients can be taped or watched.
  Tensors through_apply(Entry& entry, const Tensors& cotangents,
                        const std::vector<bool>& needed) const {
    const bool is_taped = modes.recording;
    Tensors inputs, roots(needed.size());
    for (const Tensor* input : inputs_) inputs.push_back(*input);
    for (size_t k = 0; k < roots.size(); ++k) {
      const bool matters = needed[k] || (is_taped && entry.inputs()[k].requires_grad());
      if (matters) roots[k] = fresh_root(entry.inputs()[k]);
    }
    const Scoped outside_rules(running_entry, nullptr);
    const Tensors results = recording_->script.rerun(inputs, roots);
    for (size_t k = 0; k < roots.size(); ++k) {
      if (!needed[k]) roots[k] = {};
    }
    return gradients_of(results, cotangents, roots, {.create_graph = is_taped});
  }

  SharedProgram program_for(const std::vector<bool>& pattern, const Tensors& cotangents,
                            const std::vector<bool>& needed) const {
    constexpr size_t most_kept = 8;
    const std::lock_guard lock(recording_->mutex);
    auto& all = recording_->gradient_programs;
    auto found = std::ranges::find(all, pattern, &GradientProgram::pattern);
    if (found == all.end()) {
      SharedProgram made =
          std::make_shared<GradientProgram>(pattern, trace_both_passes(cotangents, needed));
      if (all.size() == most_kept) all.pop_back();
      found = all.insert(all.end(), std::move(made));
    }
    std::rotate(all.begin(), found, found + 1);
    return all[0];
  }

  [[nodiscard]] Trace trace_both_passes(const Tensors& cotangents,
                                        const std::vector<bool>& needed) const {
    const Scoped outside_rules(running_entry, nullptr);
    Tracer tracer;
    Tensors inputs, roots(needed.size()), seeds;
    for (const Tensor* input : inputs_) inputs.push_back(tracer.add_input(*input));
    for (size_t k = 0; k < roots.size(); ++k) {
      if (needed[k]) roots[k] = fresh_root({});
    }
    const Tensors results = recording_->script.rerun(inputs, roots);
    for (const Tensor& result : results) tracer.add_result(result);
    tracer.begin_second_phase();
    for (const Tensor& cotangent : cotangents) {
      seeds.push_back(tracer.add_input(Access::share(Access::array(cotangent), nullptr)));
    }
    for (const Tensor& gradient : gradients_of(results, seeds, roots, {}))
      tracer.add_result(gradient);
    return std::move(tracer.script.trace);
  }

  std::shared_ptr<const Recording> recording_;
  std::mutex mutex_;
  std::vector<bool> pulled_;
  PooledList<Tensor> held_, results_;
  Recording::Inputs inputs_;
  SharedProgram chosen_;
  std::optional<Program::Run> run_;  // of `chosen_`, whose first phase has run
};

}  // namespace

void run_taped(const std::shared_ptr<const Recording>& recording, const Recording::Inputs& inputs,
               Tensor* results) {
  auto call = std::allocate_shared<TapedCall>(BlockAllocator<TapedCall>(), recording, inputs);
  call->compute(results);
  const Script& script = recording->script;
  Recording::Inputs sources;
  sources.reserve(script.sources.size());
  for (const auto& [link, input, held] : script.sources)
    sources.push_back(input < 0 ? &held : inputs[input]);
  const Tensor whole = tape_whole(std::move(call), sources);
  for (size_t k = 0; k < recording->result_count; ++k) {
    if (script.result_links[k] >= 0) project(whole, k, results[k]);
  }
}

}  // namespace reel::detail
