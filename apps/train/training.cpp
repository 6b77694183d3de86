// The training loop.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>

#include "method.h"
#include "model.h"
#include "progress.h"
#include "run_folder.h"

namespace train {
namespace {

using namespace reel;
using data::Batch;

volatile std::sig_atomic_t stop_signal = 0;

/// The first signal asks for a checkpoint; a second one ends the process as usual.
void on_signal(int signal) {
  stop_signal = signal;
  std::signal(signal, SIG_DFL);
}

/// A link is kept if only its own name tells the format, or if it leads to a pipe with no name, as
/// /dev/stdin may.
void make_paths_absolute(Recipe& recipe) {
  if (recipe.data == "fashion-mnist" || recipe.data == "generated") return;
  const fs::path given = fs::absolute(recipe.data);
  const fs::path resolved = fs::is_fifo(given) ? given : fs::weakly_canonical(given);
  recipe.data = is_table(resolved) && !is_table(given) ? given : resolved;
}

/// The stored recipe, unless the command line contradicts it. The data and the model's file may
/// have moved, so their contents are compared and not their paths.
Recipe resumed_recipe(const Settings& settings, const Checkpoint& saved) {
  nlohmann::json recipe = saved.recipe;
  const nlohmann::json asked = settings.recipe;
  for (const std::string& field : settings.given) {
    if (field == "epochs" || field == "data") recipe[field] = asked[field];
    if (field == "model" ? layers_of(settings.recipe.model) == saved.layers
                         : recipe[field] == asked[field])
      continue;
    fail("the run was started with ", field, " ", recipe[field], " and cannot resume with ",
         asked[field]);
  }
  return recipe;
}

void choose_defaults(Recipe& recipe, const Tensor& x) {
  const int64_t rows = x.size(0);
  const bool is_lbfgs = recipe.optimizer == "lbfgs";
  if (recipe.lr == 0 && !searches_its_step(recipe))
    recipe.lr = recipe.optimizer == "sgd" ? 1e-2 : 1e-3;
  if (recipe.batch_size == 0)
    recipe.batch_size = is_lbfgs        ? std::max<int64_t>(4'000'000 / x[0].numel(), 128)
                        : rows < 10'000 ? 32
                                        : 128;
  if (recipe.epochs == 0)
    recipe.epochs =
        is_lbfgs ? 5 : std::clamp<int64_t>(2000 / (rows / recipe.batch_size + 1), 5, 200);
}

/// FNV-1a over the values of both parts, a word at a time.
std::string fingerprint_of(const Dataset& set) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto mix = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x100000001B3, 29); };
  for (const Tensor* each : {&set.train.x, &set.train.y, &set.test.x, &set.test.y}) {
    if (const Tensor packed = contiguous(*each); packed.dtype() == u8) {
      std::ranges::for_each(packed.data<uint8_t>(), mix);
    } else {
      for (const double value : packed.to_vector<double>()) mix(std::bit_cast<uint64_t>(value));
    }
  }
  return text(std::hex, hash);
}

nn::Sequential seeded_model(const Checkpoint& state, Device device) {
  manual_seed(state.recipe.seed);
  nn::Sequential net = build_model(state.layers, state.encoding);
  net.to(state.recipe.dtype == "f64" ? f64 : f32);
  net.to(device);
  return net;
}

class Trainer {
 public:
  Trainer(const Settings& settings, const Team& team, const RunFolder* folder, Dataset set,
          Checkpoint state)
      : settings_(settings),
        team_(team),
        folder_(folder),
        set_(std::move(set)),
        state_(std::move(state)),
        net_(seeded_model(state_, settings.where())),
        dtype_(net_.parameters()[0].dtype()),
        batches_(std::ssize(data::batches(set_.train.x, set_.train.y, batch_options(0)))),
        method_(
            state_.recipe, net_.parameters(), batches_,
            [this](const Tensor& x, const Tensor& y) { return loss_of(net_(x), y); }, team) {
    for (Tensor* each : {&set_.train.x, &set_.train.y, &set_.test.x, &set_.test.y})
      *each = each->to(settings.where());
    if (!state_.generator.defined()) return;
    net_.load_state_dict(state_.model);
    method_.load(state_.optimizer, state_.schedule);
    set_rng_state(state_.generator);
  }

  int run() {
    Position& at = state_.position;
    std::cout << "Data: " << set_.description << "\nModel: " << net_ << '\n';
    if (at.epoch + at.batch > 0)
      std::cout << "Resuming after epoch " << at.epoch << " and " << at.batch << " batches\n";
    if (settings_.gradcheck && !gradient_is_right()) return 1;
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, on_signal);
    save();
    while (at.epoch < state_.recipe.epochs) {
      const Stopwatch watch;
      if (!train_epoch()) {
        save();
        std::cout << "Stopped in epoch " << at.epoch + 1 << "; go on with --resume --out "
                  << settings_.out.string() << '\n';
        return 128 + (stop_signal != 0 ? stop_signal : SIGTERM);
      }
      end_epoch(watch);
    }
    std::cout << "The checkpoint, metrics and curves are in " << settings_.out.string() << '\n';
    return 0;
  }

 private:
  [[nodiscard]] data::BatchOptions batch_options(int64_t skip) const {
    const int64_t size = state_.recipe.batch_size, rows = set_.train.x.size(0);
    // Batch norm cannot train on a last batch that leaves a process one row.
    const bool drops = rows > size && rows % size < 2 * int64_t{team_.size()} &&
                       net_.state_dict().size() > net_.parameters().size();
    return {size, true, drops,
            state_.recipe.seed * 1'000'003 + static_cast<uint64_t>(state_.position.epoch) + 1,
            skip};
  }

  [[nodiscard]] Batch encoded(const Batch& raw) const {
    return {state_.encoding.inputs(raw.x, dtype_), state_.encoding.targets(raw.y, dtype_)};
  }

  [[nodiscard]] Tensor loss_of(const Tensor& outputs, const Tensor& targets) const {
    return state_.encoding.has_classes() ? nn::cross_entropy(outputs, targets)
                                         : nn::mse_loss(outputs, targets);
  }

  [[nodiscard]] bool gradient_is_right() const {
    const Batch batch = encoded(data::batches(set_.train.x, set_.train.y, {.size = 4})[0]);
    const GradcheckReport report = gradcheck([&] { return loss_of(net_(batch.x), batch.y); },
                                             net_.parameters(), {.fast = true});
    std::cout << report << '\n';
    return report.verdict != Verdict::fail;
  }

  [[noreturn]] void diverged(const char* what) const {
    fail(what, " is not finite in epoch ", state_.position.epoch + 1,
         "; the last good checkpoint is kept in ", settings_.out.string(), ". Try a smaller --lr");
  }

  void save() {
    if (!folder_) return;
    state_.model = net_.state_dict();
    state_.optimizer = method_.optimizer_state();
    state_.schedule = method_.schedule_state();
    state_.generator = rng_state();
    for (const auto& [name, value] : state_.model) {
      if (!all(isfinite(value))) diverged("a weight");
    }
    folder_->write(state_);
    since_save_ = {};
  }

  /// False if a signal ended it early.
  bool train_epoch() {
    Position& at = state_.position;
    const std::string title = text("epoch ", at.epoch + 1, "/", state_.recipe.epochs);
    const auto all_rows = static_cast<double>(set_.train.x.size(0));
    std::optional<Progress> progress;
    if (team_.leads()) progress.emplace();
    for (const Batch& raw : data::batches(set_.train.x, set_.train.y, batch_options(at.batch))) {
      const Batch batch = encoded(team_.shard(raw));
      const bool is_due = folder_ && since_save_.seconds() > settings_.checkpoint_seconds;
      const bool stops = team_.sum(stop_signal) != 0;
      if (folder_ && (stops || is_due) && !is_healthy(batch)) diverged("the loss");
      if (stops) return false;
      if (is_due) save();
      const double loss = method_.step(batch);
      if (!std::isfinite(loss)) diverged("the loss");
      const int64_t rows = raw.x.size(0);
      at = {at.epoch, at.batch + 1, at.loss_sum + loss * static_cast<double>(rows), at.rows + rows};
      const auto done = static_cast<double>(at.rows);
      if (progress)
        progress->show(title, done / all_rows, at.loss_sum / done, rows,
                       static_cast<double>(state_.recipe.epochs - at.epoch) * all_rows - done);
    }
    if (!is_healthy(encoded(data::batches(set_.train.x, set_.train.y)[0]))) diverged("the loss");
    return true;
  }

  /// Finite weights can still be too large for a finite loss, and no checkpoint should hold those.
  bool is_healthy(const Batch& batch) {
    const NoGrad no_grad;
    net_.eval();
    const bool is_finite = std::isfinite(loss_of(net_(batch.x), batch.y).item());
    net_.train();
    return is_finite;
  }

  Json test_metrics() {
    const NoGrad no_grad;
    const Encoding& encoding = state_.encoding;
    double loss = 0, score = 0;
    net_.eval();
    const Batch own = team_.shard({set_.test.x, set_.test.y});
    for (const Batch& raw : data::batches(own.x, own.y, {.size = 256})) {
      const Batch batch = encoded(raw);
      const Tensor outputs = net_(batch.x);
      loss += loss_of(outputs, batch.y).item() * static_cast<double>(outputs.size(0));
      score +=
          sum(encoding.has_classes() ? argmax(outputs, 1) == raw.y
                                     : mean(square(encoding.decoded(outputs) - raw.y.to(cpu)), 1))
              .item();
    }
    net_.train();
    loss = team_.sum(loss);
    score = team_.sum(score);
    if (!std::isfinite(loss + score)) diverged("the test loss");
    const auto rows = static_cast<double>(set_.test.x.size(0));
    if (encoding.has_classes())
      return {{"test_loss", loss / rows}, {"test_accuracy", score / rows}};
    return {{"test_loss", loss / rows}, {"test_rmse", std::sqrt(score / rows)}};
  }

  void end_epoch(const Stopwatch& watch) {
    Position& at = state_.position;
    const double loss = at.loss_sum / static_cast<double>(at.rows);
    Json line{{"epoch", at.epoch + 1}, {"train_loss", loss}};
    // Each process has kept its own running statistics.
    if (team_.size() > 1) net_.load_state_dict(team_.from_leader(net_.state_dict()));
    if (!set_.test.x.empty()) line.update(test_metrics());
    if (const auto lr = method_.lr()) line["lr"] = *lr;
    method_.end_epoch(loss);
    state_.history.push_back(line);
    at = {at.epoch + 1};
    save();
    std::cout << text("epoch ", at.epoch, "/", state_.recipe.epochs, ": train loss ", loss);
    if (line.contains("test_loss"))
      std::cout << text(", test loss ", line["test_loss"].get<double>());
    if (line.contains("test_accuracy"))
      std::cout << text(", test accuracy ", 100 * line["test_accuracy"].get<double>(), "%");
    if (line.contains("test_rmse"))
      std::cout << text(", test RMSE ", line["test_rmse"].get<double>());
    std::cout << text(" (", std::round(100 * watch.seconds()) / 100, " s)\n") << std::flush;
  }

  const Settings& settings_;
  const Team& team_;
  const RunFolder* folder_;  // of the leader alone
  Dataset set_;
  Checkpoint state_;
  nn::Sequential net_;
  DType dtype_;
  int64_t batches_;
  Method method_;
  Stopwatch since_save_;
};

/// The checkpoint to go on from, if there is one. Only the leader sees the folder.
std::optional<Checkpoint> checkpoint_in(const RunFolder* folder, const Team& team) {
  Checkpoint::Contents saved;
  if (folder && folder->has_checkpoint()) saved = Checkpoint::read(folder->path()).contents();
  saved.tensors = team.from_leader(saved.tensors);
  if (saved.tensors.empty()) return {};
  saved.texts = nlohmann::json::parse(team.from_leader(nlohmann::json(saved.texts).dump()));
  return Checkpoint::from(saved);
}

}  // namespace

int run_training(Settings settings, const Team& team) {
  if (!team.leads()) std::cout.setstate(std::ios::badbit);
  make_paths_absolute(settings.recipe);
  const auto folder = team.leads() ? std::make_unique<RunFolder>(settings) : nullptr;
  settings.out = team.from_leader(folder ? folder->path().string() : "");
  const auto saved = settings.resume ? checkpoint_in(folder.get(), team) : std::nullopt;
  const bool resumes = saved.has_value();
  if (settings.resume && !resumes)
    std::cout << "There is no checkpoint yet, so the run starts over.\n";
  Checkpoint state = saved.value_or(Checkpoint());
  state.recipe = resumes ? resumed_recipe(settings, state) : settings.recipe;
  if (!resumes) state.layers = layers_of(state.recipe.model);
  Dataset set = load_dataset(state.recipe, settings.decimal_mark);
  const std::string fingerprint = fingerprint_of(set);
  if (resumes && fingerprint != state.fingerprint)
    fail(state.recipe.data, " is not the data that this run was started with");
  if (fingerprint != team.from_leader(fingerprint))
    fail(state.recipe.data, " holds other data here than on rank 0");
  state.fingerprint = fingerprint;
  state.encoding = set.encoding;
  choose_defaults(state.recipe, set.train.x);
  return Trainer(settings, team, folder.get(), std::move(set), std::move(state)).run();
}

}  // namespace train
