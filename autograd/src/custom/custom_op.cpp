// A custom op in a recording. The program keeps a copy of its forward function.
//
// The pullback is a second op, on the inputs and the gradients. It takes the closure from the
// latest forward call if that had the same inputs, and otherwise calls the forward function again.
#include <reel/detail/foreign.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

#include <mutex>

#include "custom/eager_op.h"
#include "nested/host_function.h"
#include "trace/tracer.h"

namespace reel::detail {
namespace {

bool have_same_bits(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::ranges::equal(a, b, are_same_constants);
}

/// A copy of a forward function, and what it gave last.
class KeptForward {
 public:
  struct Call {
    Tensors inputs;
    Forward result;
  };

  KeptForward(std::string name, const void* function, const ForwardType& type)
      : name_(std::move(name)), type_(type), storage_(type.size + 1 + type.alignment) {
    size_t room = storage_.size();
    void* first = storage_.data();
    function_ = std::align(type.alignment, type.size + 1, first, room);
    type.copy(function_, function);
  }
  KeptForward(const KeptForward&) = delete;
  KeptForward& operator=(const KeptForward&) = delete;
  ~KeptForward() { type_.destroy(function_); }

  [[nodiscard]] std::span<const std::byte> captures() const {
    return {static_cast<const std::byte*>(function_), type_.size};
  }
  [[nodiscard]] ForwardFunction function() const {
    return [this](const Tensors& inputs) { return type_.call(function_, inputs); };
  }

  /// Two copies that are alive and have the same bytes hold the same numbers and the same objects.
  [[nodiscard]] Identity identity(CustomOpOptions options) const {
    Identity own{name_,
                 {reinterpret_cast<intptr_t>(type_.call), options.differentiable_pullback,
                  options.takes_batches}};
    for (const std::byte each : captures()) own.words.push_back(static_cast<int64_t>(each));
    return own;
  }

  /// The first call of a program may take the place of the one that was traced.
  void keep_traced(Call call) {
    latest_ = std::make_shared<const Call>(std::move(call));
    is_unused_ = true;
  }

  /// With `may_repeat`, the latest call serves if it had these inputs.
  [[nodiscard]] std::shared_ptr<const Call> call(std::span<const Tensor> inputs, bool may_repeat) {
    if (may_repeat || (is_unused_ && is_unused_.exchange(false))) {
      const std::lock_guard lock(mutex_);
      if (latest_ && have_same_bits(latest_->inputs, inputs)) return latest_;
    }
    auto made = std::make_shared<Call>();
    made->inputs.reserve(inputs.size());
    // A tracer must be the last to hold its own values.
    for (const Tensor& input : inputs)
      made->inputs.push_back(owns_alone(input) ? input : packed_copy("custom_op", input));
    made->result = run_hidden(name_, function(), made->inputs, {}).result;
    std::shared_ptr<const Call> earlier = made;
    const std::lock_guard lock(mutex_);
    latest_.swap(earlier);
    return made;
  }

 private:
  std::string name_;
  ForwardType type_;
  std::vector<std::byte> storage_;
  void* function_;
  std::mutex mutex_;  // of the next
  std::shared_ptr<const Call> latest_;
  std::atomic<bool> is_unused_ = false;
};

/// The first derivative in reverse mode, which needs no tape.
class RecordedPullback final : public HostFunction {
 public:
  RecordedPullback(Identity own, ListFunction f, bool takes_batches,
                   std::shared_ptr<KeptForward> kept, Dependence needed, Dependence seeded)
      : HostFunction(std::move(own), std::move(f), takes_batches),
        kept_(std::move(kept)),
        needed_(std::move(needed)),
        seeded_(std::move(seeded)) {}

  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override {
    const auto call = kept_->call(std::span(operands).first(needed_.size()), true);
    const Tensors& outputs = call->result.outputs;
    Tensors gradients;
    gradients.reserve(outputs.size());
    for (size_t k = 0, given = needed_.size(); k < outputs.size(); ++k)
      gradients.push_back(k < seeded_.size() && seeded_[k] ? operands[given++]
                                                           : zeros_like(outputs[k]));
    Tensors results =
        checked_pullback(identity.name, call->result, blanks_of(call->inputs), gradients);
    size_t count = 0;
    for (size_t k = 0; k < needed_.size(); ++k) {
      if (needed_[k]) std::swap(results[count++], results[k]);
    }
    results.resize(count);
    std::ranges::copy_if(outputs, std::back_inserter(results),
                         [](const Tensor& output) { return !is_floating(output.dtype()); });
    return all_contiguous(detached(std::move(results)));
  }

 private:
  std::shared_ptr<KeptForward> kept_;
  Dependence needed_, seeded_;
};

class RecordedOp final : public HostFunction {
 public:
  RecordedOp(const std::string& name, const std::shared_ptr<KeptForward>& kept,
             CustomOpOptions options)
      : HostFunction(
            kept->identity(options),
            [name, kept, options](const Tensors& inputs) {
              return custom_op(name, inputs, kept->function(), options);
            },
            options.takes_batches),
        kept_(kept) {}

  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override {
    return all_contiguous(kept_->call(operands, false)->result.outputs);
  }

  [[nodiscard]] Tensors pull_back(const Tensors& operands, const Tensors& gradients,
                                  const Dependence& needed) const override {
    const Dependence seeded = which_defined(gradients);
    if (!has_any(needed) || !has_any(seeded)) return Tensors(operands.size());
    const auto pullback = std::make_shared<RecordedPullback>(
        identity.with({derivation::pulled}, needed).with({}, seeded),
        pulled_back(f_, needed, seeded), takes_batches_, kept_, needed, seeded);
    return with_gaps(pullback->apply(joined(operands, only_defined(gradients))), needed);
  }

 private:
  std::shared_ptr<KeptForward> kept_;
};

/// Nothing if no program may call the function.
std::optional<Tensors> record_custom(const std::string& name, const Tensors& inputs,
                                     const std::shared_ptr<KeptForward>& kept,
                                     CustomOpOptions options) {
  CustomCode code{name, kept->captures()};
  Observer::notify(&TapeObserver::on_custom_code, code);
  if (code.may_be_recorded != true) return {};
  const auto op = std::make_shared<RecordedOp>(name, kept, options);
  const Tensors operands = all_contiguous(inputs);
  if (std::optional<Tensors> known = op->intercepted(operands))
    return op->conclude(operands, std::move(*known));

  Transaction transaction;
  const Tensors copies = hidden_copies(operands);
  HiddenRun run = run_hidden(name, kept->function(), copies, inputs);
  if (run.uses_cells || run.result.outputs.empty() || !transaction.lasting_writes().empty())
    return {};
  // The run may have shown that the function captures a tensor which the caller has computed.
  Observer::notify(&TapeObserver::on_custom_code, code);
  if (code.may_be_recorded != true) return {};
  Tensors outputs = hidden_copies(run.result.outputs);
  const auto is_repeatable = [name, kept, copies, first = hidden_copies(outputs)] {
    const Unobserved unobserved;
    const Scoped untaped(modes.taping, false);
    return have_same_bits(
        all_contiguous(run_hidden(name, kept->function(), copies, {}).result.outputs), first);
  };
  kept->keep_traced({copies, std::move(run.result)});
  Observer::notify(&TapeObserver::on_recorded_code, name, std::function<bool()>(is_repeatable));
  return op->conclude(operands, std::move(outputs));
}

}  // namespace

Tensors call_custom(const std::string& name, const Tensors& inputs, const void* function,
                    const ForwardType& type, CustomOpOptions options) {
  if (is_observed() && !modes.widening && Observer::are_all<Tracer>()) {
    for (const Tensor& input : inputs) require_defined(name.c_str(), input);
    const auto kept = std::make_shared<KeptForward>(name, function, type);
    if (std::optional<Tensors> outputs = record_custom(name, inputs, kept, options))
      return std::move(*outputs);
  }
  const ForwardFunction forward = [&](const Tensors& given) { return type.call(function, given); };
  return custom_op(name, inputs, forward, options);
}

}  // namespace reel::detail
