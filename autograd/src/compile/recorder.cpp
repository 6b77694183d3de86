// Fills in a recording from one run of its function.
#include <reel/detail/fail.h>
#include <reel/detail/postponed.h>
#include <reel/detail/undo_log.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "compile/recording.h"
#include "tracer.h"

namespace reel::detail {
namespace {

constexpr size_t most_guards = 4096;  // on one path

class Recorder final : public Tracer {
 public:
  Recorder(Attempt& attempt, Recording& recording, Path& path, bool branches)
      : attempt_(attempt),
        recording_(recording),
        path_(path),
        branches_(branches),
        log_(*recording.key.handles) {}
  ~Recorder() override { undo_log_.undo(); }

  /// Leaves the writes to cells provisional, unless the function throws.
  void run(const FlatCall& call, const FlatBody& body, FlatResults& results) {
    for (const Tensor* argument : call.tensors) add_stand_in(*argument);
    const Tensors stand_ins = inputs_;
    for (const Variable& argument : call.variables)
      log_write(&argument);  // so that it is no capture
    std::exception_ptr error;
    overlay_.emplace();
    postponed_.emplace();
    try {
      if (!body({stand_ins.data(), call.variables.data()}, results))
        refuse("it changes an argument");
    } catch (...) {
      error = std::current_exception();
    }
    writes_ = overlay_->take_lasting_writes();
    overlay_.reset();
    std::erase_if(writes_,
                  [&](const auto& write) { return is_as_read(write.first, write.second); });
    if (!error) return;
    // As in eager mode, a function that throws has done what came before.
    results.has_returned ? undo_effects() : keep_effects();
    std::rethrow_exception(error);
  }

  /// Whether a program can take the place of this run.
  bool conclude(const FlatResults& results) {
    if (!is_refused()) add_results(results);
    if (!is_refused()) add_sources();
    if (!is_refused() && uses_several_gpus()) refuse("it uses several GPUs");
    std::erase_if(recording_.key.flags,
                  [](const Key::UsedFlag& flag) { return flag.state->has_ended.load(); });
    attempt_.op_count = path_.op_count = graph.ops.size();
    if (recording_.key.is_stale())
      attempt_.doubt = "it replaces a tensor or a module that it has captured";
    if (has_made_lasting_state()) attempt_.doubt = "it makes a Variable that outlives the call";
    return !is_refused() && !attempt_.doubt;
  }

  void keep_effects() {
    postponed_->settle();
    commit(writes_);
    undo_log_.forget();
  }

  void undo_effects() {
    undo_log_.undo();
    for (const auto& [flag, before] : written_flags_) {
      const bool value = flag->value.exchange(before);
      if (!flag->has_ended) path_.effects.flags.emplace_back(flag, value);
    }
  }

  /// Drops the run, once its results have been dropped, and gives up its graph.
  Graph finish() {
    postponed_.reset();
    writes_.clear();
    inputs_.clear();
    bool keeps_tensors = !let_go();
    for (size_t value = 0; value < graph.values.size(); ++value) {
      Tensor& constant = graph.values[value].constant;
      if (!constant.defined()) continue;
      if (log_.is_new(watchable_of(Access::array(constant)))) {
        keeps_tensors = keeps_tensors || !layout_of(constant).refs.unique();
        continue;
      }
      // An input and no constant, since another library may own its memory and write to it.
      recording_.key.outer_inputs.push_back(
          {{}, Form(constant), Access::share(Access::array(constant), nullptr)});
      constant = {};
      graph.inputs.emplace_back(value);
    }
    if (keeps_tensors)
      attempt_.doubt = "it keeps a tensor that it computes outside of its results and Variables";
    return std::move(graph);
  }

 private:
  [[nodiscard]] bool is_refused() const { return !recording_.refusal.empty(); }
  void refuse(std::string reason) {
    if (!is_refused()) recording_.refusal = std::move(reason);
  }

  const Tensor& add_stand_in(const Tensor& x) { return inputs_.emplace_back(add_input(x)); }

  [[nodiscard]] bool is_as_read(const Cell& cell, const Tensor& value) const {
    const auto read = read_cells_.find(cell.id());
    return read != read_cells_.end() && are_identical({&value, 1}, {&inputs_[read->second], 1});
  }

  [[nodiscard]] bool has_made_lasting_state() const {
    return std::ranges::any_of(new_variables_,
                               [](const LeafOwner& owner) { return !owner.expired(); }) ||
           std::ranges::any_of(
               writes_, [&](const auto& write) { return new_cells_.contains(write.first.id()); });
  }

  [[nodiscard]] bool uses_several_gpus() const {
    std::set<int> gpus;
    for (const Graph::Value& value : graph.values) {
      if (value.layout.device >= 0) gpus.insert(value.layout.device);
    }
    return gpus.size() > 1;
  }

  void add_results(const FlatResults& results) {
    const auto is_released = [&](const Entry* entry) { return entry->released && has_made(entry); };
    for (size_t k = 0; k < results.tensors.size(); ++k) {
      add_result(results.tensors[k]);
      std::optional<Graph::Use>& use = graph.results[k].use;
      if (!use || !use->is_taped) continue;
      if (std::ranges::any_of(entries_behind(results.tensors[k]), is_released)) {
        path_.taping.released_results.push_back(k);
        use = {use->value, false};
      } else {
        path_.taping.taped_results.push_back(k);
      }
    }
    for (const auto& [cell, value] : writes_) {
      if (value.requires_grad()) refuse("it stores a gradient that is on the tape");
      const auto read = read_cells_.find(cell.id());
      add_result(value, read == read_cells_.end() ? std::nullopt : std::optional(read->second));
      path_.effects.cells.push_back({CellName(cell), !value.defined()});
      if (cell.mutex() && read == read_cells_.end()) recording_.mutexes.push_back(cell.mutex());
    }
  }

  void add_sources() {
    Taping& taping = path_.taping;
    Inputs inputs;
    for (size_t k = 0; k < inputs_.size(); ++k) {
      inputs.push_back(&inputs_[k]);
      if (inputs_[k].requires_grad())
        taping.sources.push_back({true, k, targets_.contains({true, k})});
    }
    for (size_t k = 0; k < graph.entries.size(); ++k)
      taping.sources.push_back({false, k, targets_.contains({false, k})});
    taping.has_pass = !targets_.empty();
    path_.graph.entries = graph.entries;
    if (path_.passes_beyond_sources(inputs)) refuse(pass_beyond_sources);
  }

  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (!is_refused()) Tracer::on_apply(call, outputs);
  }

  void on_scan(const ScanCall& call) override {
    if (!is_refused()) Tracer::on_scan(call);
  }

  void on_condition(const Tensor& value, bool outcome, bool is_check) override {
    if (!branches_ && !is_check)
      refuse("bool reads a value on the host; {.branches = true} records through if and while");
    if (graph.guards.size() == most_guards)
      refuse(join("it takes over ", most_guards, " branches"));
    if (is_refused()) return;
    add_guard(value, outcome);
    attempt_.has_branched = attempt_.has_branched || !is_check || !outcome;
  }

  // If the function goes on, it has caught the error, and its path depends on values.
  void on_bad_values(const Call& /*call*/) override {
    attempt_.doubt = "it catches an error that depends on values";
  }

  void on_root(const Tensor& root, const Tensor* source) override {
    if (is_refused()) return;
    Tracer::on_root(root, source);
    if (entry_of(root)->kind == Entry::Kind::leaf)
      new_variables_.push_back(entry_of(root)->payload<LeafOwner>());
  }

  void on_pass(std::span<const Tensor> targets) override {
    if (is_refused()) return;
    path_.taping.accumulates = path_.taping.accumulates || targets.empty();
    for (const Tensor& target : targets) {
      if (!target.requires_grad() || has_made(Access::node(target))) continue;
      const std::optional<size_t> input = taped_input(target);
      targets_.emplace(input.has_value(), input ? *input : place_of(Access::node(target)));
    }
  }

  void on_cell_made(const Cell& cell) override { new_cells_.insert(cell.id()); }

  // The first read finds a stand-in in the overlay, which a snapshot from before is told apart
  // from.
  void on_cell_read(const Cell& cell) override {
    if (is_refused() || !overlay_ || overlay_->covers(cell) || new_cells_.contains(cell.id()))
      return;
    const Tensor value = Access::share(Access::array(cell.read()), Access::node(cell.read()));
    read_cells_[cell.id()] = inputs_.size();
    if (value.defined() && !layout_of(value).base) owns_its_memory_.insert(cell.id());
    recording_.key.outer_inputs.push_back({CellName(cell), Form(value)});
    if (cell.mutex()) recording_.mutexes.push_back(cell.mutex());
    overlay_->write(cell, add_stand_in(value));
  }

  // A small write to a large variable goes into the variable's own memory, if nothing but this
  // recorder's handles and the cell show that, and is taken back with the other effects.
  void on_partial_write(const Cell& cell, const Tensor& positions) override {
    const auto read = read_cells_.find(cell.id());
    if (is_refused() || read == read_cells_.end() || outer() || modes.overlay != &*overlay_ ||
        !overlay_->is_outermost())
      return;
    let_go();
    const Array &first = layout_of(inputs_[read->second]), &now = layout_of(cell.read());
    if (!first.base || now.base != first.base) return;
    // The tracer holds both views, `inputs_` the first one, and the overlay the present one.
    const bool is_private =
        &now == &first
            ? first.refs.count() == 3 && first.base->refs.count() == 2
            : first.refs.count() == 2 && now.refs.count() == 2 && first.base->refs.count() == 3;
    if (!is_private || !owns_its_memory_.contains(cell.id())) return;
    undo_log_.note(now, layout_of(positions));
    absorb();
  }

  void use_flag(const Flag& flag, std::optional<bool> value) {
    if (is_refused() || !used_flags_.insert(flag.state().get()).second) return;
    recording_.key.flags.push_back({flag.state(), flag.state()->version, value});
  }
  void on_flag_read(const Flag& flag, bool value) override { use_flag(flag, value); }
  void on_flag_write(const Flag& flag) override {
    use_flag(flag, std::nullopt);
    written_flags_.try_emplace(flag.state(), flag.state()->value);
  }

  void on_host_read(const char* op, const Tensor& /*value*/) override {
    refuse(join(op, " reads a value on the host"));
  }
  void on_host_work(const char* op, const char* what) override { refuse(join(op, " ", what)); }
  void on_custom_op(const CustomCall& call) override {
    refuse(join("the custom op ", call.name, " runs code of its own on the host"));
  }

  Attempt& attempt_;
  Recording& recording_;
  Path& path_;
  bool branches_;
  HandleLog log_;
  std::optional<Overlay> overlay_;  // while the function runs
  std::optional<Postponed> postponed_;
  Writes writes_;
  Tensors inputs_;                                      // the stand-ins
  std::unordered_map<const void*, size_t> read_cells_;  // with their places among those
  std::unordered_set<const void*> new_cells_, owns_its_memory_;
  UndoLog undo_log_;
  std::vector<LeafOwner> new_variables_;
  std::unordered_set<const Flag::State*> used_flags_;
  std::unordered_map<std::shared_ptr<Flag::State>, bool>
      written_flags_;                          // with their values from before
  std::set<std::pair<bool, size_t>> targets_;  // as in a `Taping::Source`
};

}  // namespace

Attempt attempt_recording(const FlatCall& call, const FlatBody& body, FlatResults& results,
                          const AttemptOptions& options) {
  static_cast<void>(generator());  // so that it is not taken for a cell that the function makes
  const auto alone = std::make_shared<Recording>(call);
  if (options.base) alone->key.handles = options.base->key.handles;
  const auto path = std::make_shared<Path>();
  Attempt attempt{alone};
  Graph graph;
  {
    Recorder recorder(attempt, *alone, *path, options.branches);
    recorder.run(call, body, results);
    if (!recorder.conclude(results)) {
      options.may_serve(attempt) ? recorder.keep_effects() : recorder.undo_effects();
      return attempt;
    }
    recorder.undo_effects();
    path->result_count = results.tensors.size();
    path->lengths = std::exchange(results, {}).lengths;
    graph = recorder.finish();
  }
  attempt.recording = with_path(options.base, std::move(*alone), path, std::move(graph));
  return attempt;
}

}  // namespace reel::detail
