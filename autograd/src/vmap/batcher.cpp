// The function runs on the first sample, and the ops that depend on that are traced. What all
// samples share is simply computed meanwhile. Then the graph runs on the samples that agree with
// the first at each plain `if` and `while`.
#include "vmap/batcher.h"

#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

#include <algorithm>

#include "nested/batched_graph.h"
#include "nested/host_call.h"
#include "nested/host_function.h"
#include "trace/tracer.h"

namespace reel::detail {

/// Stands on the sample's tape for a host call that has been made once for each sample.
class LoopedOp final : public CompoundOp {
 public:
  explicit LoopedOp(const Observer* batcher) : looper(batcher) {}

  [[nodiscard]] std::string name() const override { return "a custom op under vmap"; }
  [[nodiscard]] Transparency transparency() const override {
    const Unobserved unobserved;
    const Subtape first("vmap", tapes[0].outputs, tapes[0].sources, Subtape::Reach::up_to_targets);
    return std::max(first.transparency(), Transparency::host_code);
  }

  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override {
    const auto run = [&](const Tensors& given, size_t sample) {
      return tapes[sample].pull_back(given, needed, true);
    };
    return call_on_host({gradients, {entry.inputs(), entry.input_count}, run, this});
  }

  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    const auto run = [&](const Tensors& given, size_t sample) {
      return tapes[sample].push_forward(given);
    };
    return call_on_host({tangents, {entry.inputs(), entry.input_count}, run, this});
  }

  const Observer* looper;
  std::vector<InnerTape> tapes;  // by sample
  bool is_whole = false;         // it has one tape, for the whole batch
};

namespace {

constexpr const char* op_name = "vmap";

/// Output k of each sample. A derivative that is undefined for some of them stands for zeros.
Tensor stacked(const std::vector<InnerTape>& tapes, size_t k) {
  Tensors parts;
  for (const InnerTape& tape : tapes) {
    if (tape.outputs.size() != tapes[0].outputs.size())
      fail(op_name, "a custom op must give each sample the same number of outputs");
    parts.push_back(tape.outputs[k]);
  }
  const auto found = std::ranges::find_if(parts, &Tensor::defined);
  if (found == parts.end()) return {};
  const Tensor model = found->detach();
  for (Tensor& part : parts) {
    if (!part.defined()) part = zeros_like(model);
    require_shape(op_name, "each sample's output of a custom op", part, model.shape());
  }
  return stack(parts);
}

/// A value is mapped if the tracer has computed it. Observers further out see nothing of those.
class Batcher final : public Tracer {
 public:
  Batcher(int64_t size, std::optional<int64_t> chunk) : size_(size), chunk_(chunk) {}

  BatchOutcome run(const ListFunction& f, const Tensors& arguments) {
    std::optional<Writes> writes;
    try {
      writes = trace(f, arguments);
    } catch (const GiveUp& signal) {
      if (signal.batcher != this) throw;
    }
    const ObservedBy outside(outer());
    if (!regroups_) find_leavers();
    if (is_alone_) outcome_.alone = std::move(outcome_.done);
    if (regroups_) outcome_.groups.push_back(std::move(outcome_.done));
    if (is_alone_ || regroups_) return std::move(outcome_);
    keep_only(outcome_.done);
    if (attempt([&] { outcome_.results = evaluate(graph.results); })) commit(*writes);
    if (is_alone_) outcome_.alone = std::move(outcome_.done);
    return std::move(outcome_);
  }

 private:
  /// Ends the trace. It is no `std::exception`, so that the function does not take it for its own.
  struct GiveUp {
    const Batcher* batcher;
  };

  [[noreturn]] void give_up(bool& reason) {
    reason = true;
    throw GiveUp{this};
  }

  /// After an error the samples run alone, so that the one which has it meets it where the function
  /// may catch it.
  bool attempt(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      if (size_ == 0) throw;
      is_alone_ = true;
      return false;
    }
  }

  /// Sorts the samples by the guards so far. Returns whether some leave the path.
  bool find_leavers() {
    std::vector<Samples> leaving(guards_.size());
    const auto in_chunks = [&] {
      const int64_t step = std::min(samples_at_a_time(), size_);
      for (int64_t first = 0; first < size_; first += step) {
        const Chunk chunk{epoch_, first, std::min(step, size_ - first)};
        const auto found = leaving_samples(graph, guards_, inputs_for(chunk), chunk);
        for (size_t k = 0; k < found.size(); ++k)
          leaving[k].insert(leaving[k].end(), found[k].begin(), found[k].end());
      }
    };
    if (std::exchange(passed_guards_, guards_.size()) == guards_.size() || !attempt(in_chunks))
      leaving.clear();
    std::erase_if(leaving, [](const Samples& each) { return each.empty(); });
    Dependence leaves(static_cast<size_t>(size_));
    for (const Samples& group : leaving) {
      for (const int64_t sample : group) leaves[sample] = true;
    }
    outcome_ = {.groups = std::move(leaving)};
    outcome_.done.reserve(leaves.size());
    for (int64_t sample = 0; sample < size_; ++sample) {
      if (!leaves[sample]) outcome_.done.push_back(sample);
    }
    return !outcome_.groups.empty();
  }

  void keep_only(const Samples& samples) {
    if (std::ssize(samples) == size_) return;
    size_ = std::ssize(samples);
    const Scoped taping(modes.taping, true);
    const Tensor index = tensor(samples);
    for (Tensor& batch : batches_) {
      if (batch.defined()) batch = index_select(batch, 0, index.to(batch.device()));
    }
  }

  /// Returns what the function has written to cells.
  Writes trace(const ListFunction& f, const Tensors& arguments) {
    Writes writes;
    {
      Transaction transaction;
      Tensors samples;
      for (const Tensor& argument : arguments)
        samples.push_back(add_batch(argument, behind_barrier(argument)));
      for (const Tensor& result : f(samples)) add_result(result);
      transaction.lasting_writes();
      writes = transaction.writes();
    }
    if (is_alone_ || regroups_) throw GiveUp{this};  // the function has caught that
    if (std::ranges::any_of(writes, [&](const auto& write) { return has_computed(write.second); }))
      refuse_mapped_write();
    if (!let_go())
      fail(op_name, "the function keeps a tensor that differs between samples; return it");
    return writes;
  }

  /// A pass inside cannot run on into the tape of an argument, which is that of a whole batch.
  static Tensor behind_barrier(const Tensor& argument) {
    if (!argument.requires_grad()) return {};
    Tensor link;
    project(tape_compound(barrier(op_name,
                                  "a gradient inside it runs on into the tape of an argument; "
                                  "detach() the argument, or compute it inside"),
                          Tensors{argument}),
            0, link);
    return link;
  }

  /// Makes `batch` an input. Returns its first sample, under the tape entry of `link`.
  Tensor add_batch(const Tensor& batch, const Tensor& link) {
    batches_.push_back(batch);
    if (!batch.defined()) return add_input({});
    const Unobserved unobserved;
    const Tensor sample = sample_of(batch.detach(), 0);
    return add_input(Access::share(Access::array(sample), Access::node(link)));
  }

  /// An empty batch is traced on zeros.
  [[nodiscard]] static Tensor sample_of(const Tensor& batch, int64_t at) {
    if (batch.size(0) > 0) return batch[at];
    return zeros(sub_shape(batch.shape(), 1, batch.ndim()), batch.dtype(), batch.device());
  }

  [[nodiscard]] int64_t samples_at_a_time() const {
    if (chunk_) return *chunk_;
    constexpr int64_t most_bytes = int64_t{8} << 20;
    int64_t largest = 1;
    for (const auto& [layout, constant] : graph.values) {
      if (!constant.defined())
        largest = std::max(largest, layout->numel * static_cast<int64_t>(size_of(layout->dtype)));
    }
    return std::max<int64_t>(most_bytes / largest, 1);
  }

  [[nodiscard]] Tensors inputs_for(const Chunk& chunk) const {
    Tensors inputs = batches_;
    for (Tensor& input : inputs) {
      if (input.defined() && chunk.size < size_) input = narrow(input, 0, chunk.first, *chunk.size);
    }
    return inputs;
  }

  [[nodiscard]] Tensors evaluate(std::span<const Graph::Result> results) const {
    const int64_t step = std::min(samples_at_a_time(), std::max<int64_t>(size_, 1));
    const Dependence mapped =
        dependence_in(graph, Dependence(batches_.size(), true), shared_part().dependence_rule());
    const Scoped taping(modes.taping, true);
    std::vector<Tensors> chunks(results.size());
    for (int64_t first = 0; first == 0 || first < size_; first += step) {
      const Chunk chunk{epoch_, first, std::min(step, size_ - first)};
      Tensors parts = interpret_batched(graph, inputs_for(chunk), results, mapped, chunk);
      for (size_t k = 0; k < parts.size(); ++k) chunks[k].push_back(std::move(parts[k]));
    }
    Tensors batches(results.size());
    for (size_t k = 0; k < results.size(); ++k) {
      const Tensors parts = std::move(chunks[k]);
      if (!results[k].use) continue;
      if (mapped[results[k].use->value]) {
        batches[k] = parts.size() == 1 ? parts[0] : cat(parts);
      } else {
        batches[k] = expand(parts[0], sub_shape({size_}, 0, 1, parts[0].shape()));
      }
    }
    return batches;
  }

  // A Variable made inside may come to hold a mapped value under its own entry, which leads
  // nowhere.
  Graph::Use use_of(const Tensor& x, bool is_taped) override {
    return Tracer::use_of(
        x, is_taped && (!has_computed(x) || taped_input(x) || has_made(Access::node(x))));
  }

  [[nodiscard]] bool takes_mapped(const Call& call) const {
    return std::ranges::any_of(call.inputs,
                               [&](const Tensor* input) { return has_computed(*input); });
  }

  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (is_looping_) {
      for (const Tensor* input : call.inputs) on_hidden_use(*input);
    } else if (call.prim == Prim::random || takes_mapped(call)) {
      Tracer::on_apply(call, outputs);
      has_drawn_ = has_drawn_ || call.prim == Prim::random;
      absorb();
    }
  }

  [[nodiscard]] Chunk shared_part() const { return {epoch_, 0, std::nullopt}; }

  // Observers further out must see how the outputs come about that all samples share, such as the
  // state of the generator. So a loop of their own computes those.
  void on_nested_call(const NestedCall& call) override {
    const auto& op = static_cast<const NestedOp&>(*call.callee);
    Dependence mapped;
    for (const Tensor& operand : call.operands) {
      if (is_looping_) on_hidden_use(operand);
      mapped.push_back(has_computed(operand));
    }
    if (is_looping_ || !op.takes_mark(mapped, shared_part().dependence_rule())) return;
    Tracer::on_nested_call(call);
    has_drawn_ = has_drawn_ || has_any(op.generators);
    const ObservedBy outside(outer());
    Tensors shared = op.apply_batched(call.operands, mapped, shared_part());
    for (size_t k = 0; k < shared.size(); ++k) {
      if (shared[k].defined()) call.outputs[k] = std::move(shared[k]);
    }
    absorb();
  }

  // The batch will meet the same error, if the sample is a real one.
  void on_bad_values(const Call& call) override {
    if (!takes_mapped(call)) return;
    has_bad_values_ = true;
    absorb();
  }

  void on_root(const Tensor& root, const Tensor* source) override {
    if (!has_computed(root)) return;
    Tracer::on_root(root, source);
    if (source) absorb();
  }

  void on_gradient(const RuleResult& result) override {
    if (has_computed(result.gradient)) absorb();
  }

  void on_pass(std::span<const Tensor> targets) override {
    Tensors shared;
    for (const Tensor& target : targets) {
      if (!has_computed(target) && !has_made(Access::node(target))) shared.push_back(target);
    }
    if (shared.size() == targets.size()) return;
    const ObservedBy outside(outer());
    if (!shared.empty()) notify(&TapeObserver::on_pass, std::span<const Tensor>(shared));
    absorb();
  }

  void on_host_read(const char* /*op*/, const Tensor& value) override {
    if (is_looping_) return on_hidden_use(value);
    if (!has_computed(value)) return;
    size_ == 0 ? absorb() : give_up(is_alone_);
  }

  // Samples that leave are traced again, and would then draw other numbers than those that sent
  // them off. After bad values, the condition may be nonsense.
  void on_condition(const Tensor& value, bool outcome, bool is_check) override {
    constexpr size_t most_guards_on_zeros = 1000;
    if (is_looping_) return on_hidden_use(value);
    if (!has_computed(value)) return;
    if (!is_check && size_ > 0 && (has_drawn_ || has_bad_values_)) give_up(is_alone_);
    if (size_ == 0 && guards_.size() == most_guards_on_zeros)
      fail(op_name, "an empty batch is traced on zeros, for which the function does not end");
    if (!is_check) guards_.push_back({graph.ops.size(), use_of(value, false).value, outcome});
    absorb();
  }

  void on_hidden_use(const Tensor& value) override {
    if (!has_computed(value)) return;
    fail(op_name,
         "a custom op has captured a tensor that differs between samples; make it an input");
  }

  // The call is made at once, since a custom op may refer to locals of its caller.
  void on_host_call(const HostCall& call, Tensors* outputs) override {
    const auto is_mapped_input = [&](const Tensor& input) { return has_computed(input); };
    if (!owns(call) && std::ranges::none_of(call.inputs, is_mapped_input)) return;
    if (is_looping_)
      std::ranges::for_each(call.inputs, [&](const Tensor& input) { on_hidden_use(input); });
    if (passed_guards_ < guards_.size()) {  // the call must not see samples that have left
      const ObservedBy outside(outer());
      if (find_leavers()) give_up(regroups_);
      if (is_alone_) give_up(is_alone_);
    }
    const auto looped = std::make_shared<LoopedOp>(this);
    call_for_samples(call, *looped);
    Tensors sources = call.inputs;
    sources.insert(sources.end(), call.links.begin(), call.links.end());
    const Tensor whole = tape_compound(looped, sources);
    const ObservedBy outside(outer());
    for (size_t k = 0; k < looped->tapes[0].outputs.size(); ++k) {
      const Tensor batch =
          looped->is_whole ? looped->tapes[0].outputs[k] : stacked(looped->tapes, k);
      Tensor link;
      if (batch.requires_grad()) project(whole, k, link);
      outputs->push_back(
          add_batch(batch.defined() && size_ == 0 ? narrow(batch, 0, 0, 0) : batch, link));
    }
    absorb();
  }

  [[nodiscard]] bool owns(const HostCall& call) const {
    return call.owner && call.owner->looper == this;
  }

  /// Makes the call for each sample, or once for all.
  void call_for_samples(const HostCall& call, LoopedOp& looped) {
    std::vector<Graph::Result> wanted;
    for (const Tensor& input : call.inputs) {
      wanted.push_back({has_computed(input) ? std::optional(use_of(input, true)) : std::nullopt});
    }
    const Scoped looping(is_looping_, true);
    const ObservedBy watched(this);
    const Tensors batches = evaluate(wanted);
    looped.is_whole = owns(call) ? call.owner->is_whole : call.takes_batches && size_ > 0;
    looped.tapes.resize(looped.is_whole ? 1 : static_cast<size_t>(std::max<int64_t>(size_, 1)));
    for (size_t at = 0; at < looped.tapes.size(); ++at) {
      Tensors inputs = call.inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (batches[i].defined()) {
          inputs[i] =
              looped.is_whole ? batches[i] : sample_of(batches[i], static_cast<int64_t>(at));
        } else if (looped.is_whole && inputs[i].defined()) {
          inputs[i] = repeated(inputs[i], {epoch_, 0, size_});
        }
        if (call.inputs[i].requires_grad()) inputs[i] = fresh_root(inputs[i]);
      }
      const std::span<const Tensor> links = owns(call) ? call.owner->tapes[at].sources : call.links;
      looped.tapes[at] = {
          owns(call) ? call.run(inputs, at)
                     : call_on_host({inputs, links, call.run, call.owner, call.takes_batches}),
          joined(inputs, links)};
    }
    if (looped.is_whole) require_batches(op_name, looped.tapes[0].outputs, size_);
  }

  int64_t size_;
  std::optional<int64_t> chunk_;
  uint64_t epoch_ = ++current_epoch;
  Tensors batches_;          // of the graph's inputs
  bool is_looping_ = false;  // a host call is running, on real samples
  std::vector<SampleGuard> guards_;
  size_t passed_guards_ = 0;  // that all samples are known to pass
  BatchOutcome outcome_;
  bool has_drawn_ = false, has_bad_values_ = false;
  bool is_alone_ = false, regroups_ = false;  // what becomes of the samples that stay on the path
};

}  // namespace

BatchOutcome run_together(const ListFunction& f, const Tensors& arguments, int64_t size,
                          std::optional<int64_t> chunk) {
  return Batcher(size, chunk).run(f, arguments);
}

void refuse_mapped_write() {
  fail(op_name, "the function stores a value that differs between samples in a Variable, as ",
       "backward() and a training batch norm do; return it, as from grad(), or use eval()");
}

}  // namespace reel::detail
