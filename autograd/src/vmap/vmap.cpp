// vmap runs its function on the first sample, and traces the ops that depend on that. What all
// samples share is simply computed meanwhile. Then the graph runs on the batch.
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>
#include <reel/vmap.h>

#include <algorithm>

#include "rules/batching.h"
#include "tape/compound_op.h"
#include "tape/host_call.h"
#include "trace/tracer.h"
#include "vmap/batched_call.h"
#include "vmap/batched_graph.h"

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

  Tensors run(const ListFunction& f, const Tensors& arguments) {
    const Writes writes = trace(f, arguments);
    const ObservedBy outside(outer());
    Tensors results = evaluate(graph.results);
    commit(writes);
    return results;
  }

 private:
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
    if (std::ranges::any_of(writes,
                            [&](const auto& write) { return has_computed(write.second); })) {
      fail(op_name, "the function stores a value that differs between samples in a Variable, as ",
           "backward() and a training batch norm do; return it, as from grad(), or use eval()");
    }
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

  /// The results for the samples from `first` on. Those that all samples share stay as they are.
  [[nodiscard]] Tensors evaluate_chunk(std::span<const Graph::Result> results,
                                       const Dependence& mapped, int64_t first,
                                       int64_t count) const {
    const Scoped taping(modes.taping, true);
    Tensors inputs = batches_;
    for (Tensor& input : inputs) {
      if (input.defined() && count < size_) input = narrow(input, 0, first, count);
    }
    return interpret_batched(graph, inputs, results, mapped, {epoch_, first, count});
  }

  [[nodiscard]] Tensors evaluate(std::span<const Graph::Result> results) const {
    const int64_t step = std::min(samples_at_a_time(), std::max<int64_t>(size_, 1));
    const Dependence mapped =
        dependence_in(graph, Dependence(batches_.size(), true), shared_part().dependence_rule());
    std::vector<Tensors> chunks(results.size());
    for (int64_t first = 0; first == 0 || first < size_; first += step) {
      Tensors parts = evaluate_chunk(results, mapped, first, std::min(step, size_ - first));
      for (size_t k = 0; k < parts.size(); ++k) chunks[k].push_back(std::move(parts[k]));
    }
    const Scoped taping(modes.taping, true);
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
      absorb();
    }
  }

  [[nodiscard]] Chunk shared_part() const { return {epoch_, 0, std::nullopt}; }

  // Observers further out must see how the outputs come about that all samples share, such as the
  // state of the generator. So a loop of their own computes those.
  void on_scan(const ScanCall& call) override {
    const auto& loop = static_cast<const Loop&>(*call.scan);
    Dependence mapped;
    for (const Tensor& operand : call.operands) {
      if (is_looping_) on_hidden_use(operand);
      mapped.push_back(has_computed(operand));
    }
    if (is_looping_ ||
        std::ranges::count(LoopDependence(loop, mapped, shared_part().dependence_rule()).values,
                           true) == 0)
      return;
    Tracer::on_scan(call);
    const ObservedBy outside(outer());
    Tensors shared = apply_batched(loop, call.operands, mapped, shared_part());
    for (size_t k = 0; k < shared.size(); ++k) {
      if (shared[k].defined()) call.outputs[k] = std::move(shared[k]);
    }
    absorb();
  }

  // The batch will meet the same error, if the sample is a real one.
  void on_bad_values(const Call& call) override {
    if (takes_mapped(call)) absorb();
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

  void on_host_read(const char* op, const Tensor& value) override {
    if (is_looping_) return on_hidden_use(value);
    if (!has_computed(value)) return;
    fail(op_name, op, " reads a value on the host, but the value differs between samples; ",
         "choose with where(), in place of a branch or a mask");
  }

  void on_condition(const Tensor& value, bool /*outcome*/, bool is_check) override {
    is_check&& has_computed(value) && !is_looping_ ? absorb() : on_host_read("bool", value);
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
    const auto looped = std::make_shared<LoopedOp>(this);
    looped->tapes = call_for_each_sample(call);
    Tensors sources = call.inputs;
    sources.insert(sources.end(), call.links.begin(), call.links.end());
    const Tensor whole = tape_compound(looped, sources);
    const ObservedBy outside(outer());
    for (size_t k = 0; k < looped->tapes[0].outputs.size(); ++k) {
      const Tensor batch = stacked(looped->tapes, k);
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

  std::vector<InnerTape> call_for_each_sample(const HostCall& call) {
    std::vector<Graph::Result> wanted;
    for (const Tensor& input : call.inputs) {
      wanted.push_back({has_computed(input) ? std::optional(use_of(input, true)) : std::nullopt});
    }
    const Scoped looping(is_looping_, true);
    const ObservedBy watched(this);
    const Tensors batches = evaluate(wanted);
    std::vector<InnerTape> tapes(static_cast<size_t>(std::max<int64_t>(size_, 1)));
    for (size_t at = 0; at < tapes.size(); ++at) {
      Tensors inputs = call.inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (batches[i].defined()) inputs[i] = sample_of(batches[i], static_cast<int64_t>(at));
        if (call.inputs[i].requires_grad()) inputs[i] = fresh_root(inputs[i]);
      }
      const std::span<const Tensor> links = owns(call) ? call.owner->tapes[at].sources : call.links;
      tapes[at] = {
          owns(call) ? call.run(inputs, at) : call_on_host({inputs, links, call.run, call.owner}),
          inputs};
      tapes[at].sources.insert(tapes[at].sources.end(), links.begin(), links.end());
    }
    return tapes;
  }

  int64_t size_;
  std::optional<int64_t> chunk_;
  uint64_t epoch_ = ++current_epoch;
  Tensors batches_;          // of the graph's inputs
  bool is_looping_ = false;  // a host call is running, on real samples
};

}  // namespace

Tensors call_batched(const ListFunction& f, const Tensors& arguments,
                     std::optional<int64_t> chunk) {
  return Batcher(std::ranges::find_if(arguments, &Tensor::defined)->size(0), chunk)
      .run(f, arguments);
}

void call_mapped(const FlatCall& call, const FlatBody& body, VmapOptions options,
                 FlatResults& results) {
  if (options.chunk < 0) fail(op_name, "needs a chunk of at least 0 samples, got ", options.chunk);
  Tensors batches;
  std::optional<int64_t> size;
  for (const Tensor* argument : call.tensors) {
    Tensor& batch = batches.emplace_back(*argument);
    if (!batch.defined()) continue;
    if (batch.is_scalar())
      fail(op_name, "a rank-0 argument has no axis to map; capture what all samples share");
    const int axis = wrap_axis(op_name, options.axis, batch.ndim());
    if (axis != 0) batch = with_axis_moved(batch, axis, 0);
    if (size && *size != batch.size(0)) {
      fail(op_name, "the arguments have ", *size, " and ", batch.size(0), " samples along axis ",
           options.axis, "; capture what all samples share");
    }
    size = batch.size(0);
  }
  if (!size) fail(op_name, "needs a tensor to map");
  const auto f = [&](const Tensors& samples) {
    body({samples.data(), call.variables.data()}, results);
    const PooledList<Tensor> traced = std::exchange(results.tensors, {});
    return Tensors(traced.begin(), traced.end());
  };
  const Tensors outputs = call_batched(f, batches, options.chunk > 0 ? options.chunk : INT64_MAX);
  results.tensors.assign(outputs.begin(), outputs.end());
}

}  // namespace reel::detail
