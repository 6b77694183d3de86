#include "compile/recording.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <map>

#include "entry.h"

namespace reel::detail {
namespace {

std::shared_ptr<const Tensor> shared_capture(const Tensor& x) {
  static auto* const mutex = new std::mutex;
  static auto* const all = new std::unordered_map<const Array*, std::weak_ptr<const Tensor>>;
  const std::lock_guard lock(*mutex);
  if (std::has_single_bit(all->size()))
    std::erase_if(*all, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<const Tensor>& place = (*all)[Access::array(x)];
  std::shared_ptr<const Tensor> shared = place.lock();
  if (!shared) place = shared = std::make_shared<const Tensor>(x);
  return shared;
}

/// Stands for tape entries whose saved values are gone.
struct Released final : WholeOp {
  [[nodiscard]] std::string name() const override { return {}; }
  [[nodiscard]] bool can_tape_pullback() const override { return true; }
  Tensors pull_back(Entry& /*entry*/, Tensors /*gradients*/,
                    const std::vector<bool>& /*needed*/) override {
    return {};
  }
};

/// Fills in a recording from one run of its function.
class Recorder final : public Tracer, CellWatcher {
 public:
  explicit Recorder(Recording& recording) : recording_(recording) {}

  /// Returns what the function wrote to cells, which has not been committed.
  Writes run(const CallSignature& call, const RecordedBody& body, CallResults& results) {
    for (const Tensor* argument : call.tensors) inputs_.push_back(add_input(*argument));
    const Tensors stand_ins = inputs_;
    Writes writes;
    std::exception_ptr error;
    {
      const Overlay overlay(this);
      try {
        if (!body(stand_ins.data(), results)) refuse("it changes an argument");
      } catch (...) {
        error = std::current_exception();
      }
      writes = overlay.writes();
    }
    if (error) {  // as in eager mode, a function that throws has done what came before
      results.has_returned ? restore_flags() : commit(writes);
      std::rethrow_exception(error);
    }
    if (!is_stopped) conclude(results, writes);
    inputs_.clear();
    return writes;
  }

  void restore_flags() {
    is_stopped = true;
    for (const auto& [id, flag] : flags_written_) {
      recording_.flags_written.emplace_back(flag.first, flag.first.peek());
      flag.first.set(flag.second);
    }
  }

 private:
  void refuse(std::string reason) {
    if (!std::exchange(is_stopped, true)) recording_.refusal = std::move(reason);
  }

  Tensor stand_in(const Cell& cell, const Tensor& value, bool substituted) override {
    if (is_stopped) return value;
    positions_[cell.id()] = static_cast<int>(inputs_.size());
    recording_.reads.push_back({CellName(cell), Form(value), substituted});
    if (cell.mutex()) recording_.guards.push_back(cell.mutex());
    return inputs_.emplace_back(add_input(value));
  }

  void on_flag_read(const Flag& flag, bool value) override {
    if (is_stopped || flags_written_.contains(flag.id()) || !flags_read_.insert(flag.id()).second)
      return;
    recording_.flags_read.emplace_back(flag, value);
  }

  void on_flag_write(const Flag& flag) override {
    if (!is_stopped) flags_written_.try_emplace(flag.id(), flag, flag.peek());
  }

  void on_host_read(const char* op, const Tensor& /*value*/) override {
    refuse(join(op, " reads a value on the host"));
  }

  void on_host_state(const char* op) override { refuse(join(op, " keeps state on the host")); }

  void on_custom_op(const CustomCall& call) override {
    refuse(join("the custom op ", call.name, " runs code of its own on the host"));
  }

  void on_backward(std::span<const Tensor> targets) override {
    if (is_stopped) return;
    recording_.accumulates = recording_.accumulates || targets.empty();
    for (const Tensor& target : targets) {
      if (!has_made(Access::node(target))) target_links_.insert(link_of(target));
    }
  }

  void conclude(const CallResults& results, const Writes& writes) {
    for (const Tensor& result : results.tensors) {
      add_result(result);
      const auto is_released = [&](Entry* entry) { return entry->released && has_made(entry); };
      if (script.result_links.back() < 0) continue;
      if (std::ranges::any_of(entries_behind(result), is_released)) {
        recording_.spent.push_back(script.result_links.size() - 1);
        script.result_links.back() = -1;
      }
    }
    for (const auto& [cell, value] : writes) {
      if (value.requires_grad()) refuse("it stores a gradient that is on the tape");
      const auto read = positions_.find(cell.id());
      add_result(value, read == positions_.end() ? -1 : read->second);
      recording_.writes.emplace_back(cell);
      if (cell.mutex() && read == positions_.end()) recording_.guards.push_back(cell.mutex());
    }
    for (int k = 0; k < std::ssize(script.sources); ++k) {
      if (target_links_.contains(script.sources[k].link)) recording_.targets.push_back(k);
    }
    Recording::Inputs inputs;
    for (const Tensor& input : inputs_) inputs.push_back(&input);
    recording_.script.sources = script.sources;
    if (recording_.is_entangled(inputs)) refuse(Recording::entanglement);
    int gpu = -1;
    for (const Trace::Value& value : script.trace.values) {
      if (value.layout.device >= 0 && gpu >= 0 && value.layout.device != gpu)
        refuse("it uses several GPUs");
      gpu = std::max<int>(gpu, value.layout.device);
    }
  }

  Recording& recording_;
  Tensors inputs_;
  std::unordered_map<const void*, int> positions_;  // of cells among the inputs
  std::unordered_set<const void*> flags_read_;
  std::map<const void*, std::pair<Flag, bool>> flags_written_;  // with their values from before
  std::unordered_set<int> target_links_;
};

}  // namespace

Form::Form(const Tensor& x) : is_defined_(x.defined()), is_taped_(x.requires_grad()) {
  if (is_defined_) layout_ = layout_of(x);
}

std::string Form::text() const {
  if (!is_defined_) return "undefined";
  return join(layout_.dtype, " ", Shape(std::vector(layout_.sizes, layout_.sizes + layout_.rank)),
              layout_.contiguous ? "" : " strided",
              layout_.device < 0 ? "" : join(" on ", Device{layout_.device}),
              is_taped_ ? " on the tape" : "");
}

CellName::CellName(const Cell& cell) {
  if (cell.id() != generator().id()) cell_ = cell;
}

Recording::Recording(const CallSignature& call, const RecordedBody& body, CallResults& results,
                     bool strict)
    : types(call.types), taping(modes.recording), words(call.words), variables(call.variables) {
  for (const Tensor* argument : call.tensors) arguments.emplace_back(*argument);
  static_cast<void>(generator());  // so that it is not taken for a cell that the function makes
  {
    Recorder recorder(*this);
    Writes changes = recorder.run(call, body, results);
    std::ranges::sort(guards);
    if (refusal.empty() || strict) recorder.restore_flags();
    if (!refusal.empty()) {
      if (!strict) commit(changes);
      script = {};
      return;
    }
    result_count = results.tensors.size();
    lengths = results.lengths;
    results = {};
    changes.clear();
    leaks = !recorder.let_go();
    script = std::move(recorder.script);
  }
  // What the function did not make itself, and someone still holds, it has captured.
  for (int value = 0; value < std::ssize(script.trace.values); ++value) {
    Tensor& constant = script.trace.values[value].constant;
    if (!constant.defined() || layout_of(constant).refs.unique()) continue;
    captures.push_back({shared_capture(std::exchange(constant, {})), 0});
    captures.back().owners = layout_of(*captures.back().tensor).refs.owners();
    script.trace.inputs.push_back(value);
  }
  is_taped = std::ranges::any_of(script.result_links, [](int link) { return link >= 0; });
  if (!spent.empty()) {
    std::vector<const Tensor*> held;
    held.reserve(script.sources.size());
    for (const Script::Source& source : script.sources) held.push_back(&source.held);
    spent_entry = tape_whole(std::make_shared<Released>(), held);
    entry_of(spent_entry)->release();
  }
  program.emplace(is_taped ? Trace(script.trace)
                           : std::exchange(script.trace, {.results = script.trace.results}));
}

bool Recording::suits(const CallSignature& call) const {
  if (call.types != types || modes.recording != taping || call.words != words) return false;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!arguments[k].fits(*call.tensors[k])) return false;
  }
  return std::ranges::all_of(flags_read,
                             [](const auto& each) { return each.first.peek() == each.second; });
}

bool Recording::is_stale() const {
  return std::ranges::any_of(captures, [](const Capture& each) {
    return layout_of(*each.tensor).refs.owners() < each.owners;
  });
}

bool Recording::complete(Inputs& inputs) const {
  for (const auto& [cell, form, substituted] : reads) {
    const Tensor& value = cell->read();
    if (!form.fits(value) || substituted != (modes.overlay && cell->substituted())) return false;
    inputs.push_back(&value);
  }
  for (const Capture& capture : captures) inputs.push_back(capture.tensor.get());
  return true;
}

bool Recording::is_entangled(const Inputs& inputs) const {
  if (targets.empty() && !accumulates) return false;
  const auto entry_at = [&](int k) {
    const Script::Source& source = script.sources[k];
    return entry_of(source.input < 0 ? source.held : *inputs[source.input]);
  };
  for (int k = 0; k < std::ssize(script.sources); ++k) {
    if (script.sources[k].input < 0 && entry_at(k)->kind == Entry::Kind::leaf) continue;
    for (const Entry* entry : entries_behind(Access::share(nullptr, entry_at(k)))) {
      if (accumulates && entry->kind == Entry::Kind::leaf) return true;
      const auto is_there = [&](int target) { return target != k && entry_at(target) == entry; };
      if (std::ranges::any_of(targets, is_there)) return true;
    }
  }
  return false;
}

std::string Recording::describe() const {
  std::string text = "(";
  for (const Form& form : arguments) text += join(text.size() > 1 ? ", " : "", form.text());
  text += taping ? "): " : ") under NoGrad: ";
  if (!refusal.empty()) return join(text, "runs eagerly, because ", refusal);
  const std::lock_guard lock(mutex);
  return text + (gradient_programs.empty() ? *program : gradient_programs[0]->program).describe();
}

}  // namespace reel::detail
