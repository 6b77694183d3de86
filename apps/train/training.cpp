// The training loop.
#include <reel/tensorboard.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>

#include "method.h"
#include "progress.h"
#include "scores.h"
#include "start.h"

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

nn::Sequential seeded_model(const Checkpoint& state, Device device) {
  manual_seed(state.recipe.seed);
  return state.network(device);
}

std::string in_words(const Recipe& recipe) {
  return text(recipe.optimizer, searches_its_step(recipe) ? "" : text(", rate ", recipe.lr),
              recipe.schedule == "none" ? "" : text(", schedule ", recipe.schedule),
              recipe.weight_decay == 0 ? "" : text(", weight decay ", recipe.weight_decay),
              ", batches of ", recipe.batch_size);
}

class Trainer {
 public:
  Trainer(const Settings& settings, const Team& team, const RunFolder* folder, Start start)
      : settings_(settings),
        team_(team),
        folder_(folder),
        set_(std::move(start.set)),
        state_(std::move(start.state)),
        net_(seeded_model(state_, settings.where())),
        dtype_(net_.parameters()[0].dtype()),
        criterion_(state_.recipe, state_.encoding, net_.parameters()[0]),
        batches_(std::ssize(data::batches(set_.train.x, set_.train.y, batch_options(0)))),
        method_(
            state_.recipe, net_.parameters(), batches_,
            [this](const Tensor& x, const Tensor& y) { return criterion_(net_(x), y); }, team) {
    for (Tensor* each :
         {&set_.train.x, &set_.train.y, &set_.val.x, &set_.val.y, &set_.test.x, &set_.test.y})
      *each = each->to(settings.where());
    judged_ = !set_.test.x.empty() ? set_.test : !set_.val.x.empty() ? set_.val : set_.train;
    encode_in_advance();
    if (!state_.generator.defined()) return;
    net_.load_state_dict(state_.model);
    if (start.lr_factor == 1) {
      method_.load(state_.optimizer, state_.schedule);
    } else {
      method_.load_at_other_rate(state_.optimizer, state_.schedule, start.lr_factor,
                                 state_.position.epoch * batches_ + state_.position.batch);
    }
    set_rng_state(state_.generator);
  }

  int run() {
    Position& at = state_.position;
    std::cout << "Data: " << plain(text(set_.description, "\nModel: ", net_))
              << "\nMethod: " << in_words(state_.recipe) << '\n';
    if (at.epoch + at.batch > 0)
      std::cout << "Resuming after epoch " << at.epoch << " and " << at.batch << " batches\n";
    if (settings_.gradcheck && !gradient_is_right()) return 1;
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, on_signal);
    save();
    if (folder_ && settings_.tensorboard) {
      board_.emplace(settings_.tensorboard->empty() ? folder_->path() : *settings_.tensorboard,
                     tensorboard::WriterOptions{.purge_step = at.epoch + 1});
    }
    while (at.epoch < state_.recipe.epochs && !has_lost_patience()) {
      const Stopwatch watch;
      if (!train_epoch()) {
        save();
        std::cout << "Stopped in epoch " << at.epoch + 1 << "; go on with --resume --out "
                  << settings_.out.string() << '\n';
        return 128 + (stop_signal != 0 ? stop_signal : SIGTERM);
      }
      end_epoch(watch);
    }
    if (team_.leads()) judge();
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

  /// Encoding a small batch of a table takes longer than the step on it.
  void encode_in_advance() {
    const Encoding& encoding = state_.encoding;
    is_encoded_ = encoding.table && encoding.inputs_fit_in_memory(set_.train.x.size(0));
    for (Tensor* x : {&set_.train.x, &set_.val.x, &set_.test.x}) {
      if (is_encoded_ && !x->empty()) *x = encoding.inputs_in_pieces(*x, dtype_);
    }
  }

  [[nodiscard]] Batch encoded(const Batch& raw) const {
    return {is_encoded_ ? raw.x : state_.encoding.inputs(raw.x, dtype_),
            state_.encoding.targets(raw.y, dtype_)};
  }

  [[nodiscard]] bool gradient_is_right() const {
    const Batch batch = encoded(data::batches(set_.train.x, set_.train.y, {.size = 4})[0]);
    const GradcheckReport report = gradcheck([&] { return criterion_(net_(batch.x), batch.y); },
                                             net_.parameters(), {.fast = true});
    std::cout << report << '\n';
    return report.verdict != Verdict::fail;
  }

  [[noreturn]] void diverged(const char* what) const {
    fail(what, " is not finite in epoch ", state_.position.epoch + 1,
         "; the last good checkpoint is kept in ", settings_.out.string(),
         searches_its_step(state_.recipe)
             ? ""
             : ". Try a smaller --lr, with --resume or from the start with --overwrite");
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
    const bool is_finite = std::isfinite(criterion_(net_(batch.x), batch.y).item());
    net_.train();
    return is_finite;
  }

  Json metrics_of(const Batch& part, const std::string& name) {
    const NoGrad no_grad;
    const Encoding& encoding = state_.encoding;
    double loss = 0, score = 0;
    net_.eval();
    const Batch own = team_.shard(part);
    for (const Batch& raw : data::batches(own.x, own.y, {.size = 256})) {
      const Batch batch = encoded(raw);
      const Tensor outputs = net_(batch.x);
      loss += criterion_(outputs, batch.y).item() * static_cast<double>(outputs.size(0));
      score +=
          sum(encoding.has_classes() ? argmax(outputs, 1) == raw.y
                                     : mean(square(encoding.decoded(outputs) - raw.y.to(cpu)), 1))
              .item();
    }
    net_.train();
    loss = team_.sum(loss);
    score = team_.sum(score);
    if (!std::isfinite(loss + score))
      diverged(name == "test" ? "the test loss" : "the validation loss");
    const auto rows = static_cast<double>(part.x.size(0));
    if (encoding.has_classes())
      return {{name + "_loss", loss / rows}, {name + "_accuracy", score / rows}};
    return {{name + "_loss", loss / rows}, {name + "_rmse", std::sqrt(score / rows)}};
  }

  /// The one with the lowest validation loss, from 1; or 0 if there is none.
  [[nodiscard]] int64_t best_epoch() const {
    const Json& history = state_.history;
    if (set_.val.x.empty() || history.empty()) return 0;
    const auto is_lower = [](const Json& a, const Json& b) {
      return a.at("val_loss") < b.at("val_loss");
    };
    return std::min_element(history.begin(), history.end(), is_lower) - history.begin() + 1;
  }

  [[nodiscard]] bool has_lost_patience() const {
    return state_.recipe.patience > 0 &&
           state_.position.epoch - best_epoch() >= state_.recipe.patience;
  }

  void show_on_board(const Json& line) const {
    const int64_t epoch = state_.position.epoch;
    for (const auto& [key, value] : line.items()) {
      if (key != "epoch") board_->add_scalar(key, value.get<double>(), epoch);
    }
    for (const auto& [name, parameter] : net_.named_parameters())
      board_->add_histogram(name, parameter, epoch);
  }

  /// The last word, on the weights that predict will use.
  void judge() {
    if (has_lost_patience())
      std::cout << "Stopped early: no lower validation loss in " << state_.recipe.patience
                << " epochs\n";
    if (!state_.best.empty()) {
      std::cout << "The best epoch is " << best_epoch() << ", whose weights are kept and used\n";
      net_.load_state_dict(state_.best);
    }
    net_.eval();
    const Scores scores(state_.encoding, state_.encoding.applied(net_, judged_.x),
                        judged_.y.to(cpu));
    std::cout << scores.beside_constant(!set_.test.x.empty()  ? "Test part"
                                        : !set_.val.x.empty() ? "Validation part"
                                                              : "Training part");
  }

  void end_epoch(const Stopwatch& watch) {
    Position& at = state_.position;
    const double loss = at.loss_sum / static_cast<double>(at.rows);
    Json line{{"epoch", at.epoch + 1}, {"train_loss", loss}};
    // Each process has kept its own running statistics.
    if (team_.size() > 1) net_.load_state_dict(team_.from_leader(net_.state_dict()));
    if (!set_.val.x.empty()) line.update(metrics_of(set_.val, "val"));
    if (!set_.test.x.empty()) line.update(metrics_of(set_.test, "test"));
    if (const auto lr = method_.lr()) line["lr"] = *lr;
    method_.end_epoch(loss);
    state_.history.push_back(line);
    at = {at.epoch + 1};
    if (best_epoch() == at.epoch) state_.best = net_.state_dict();
    save();
    if (board_) show_on_board(line);
    std::cout << text("epoch ", at.epoch, "/", state_.recipe.epochs, ": train loss ", loss);
    if (line.contains("val_loss"))
      std::cout << text(", validation loss ", line["val_loss"].get<double>());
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
  bool is_encoded_ = false;  // the samples of `set_` are the network's inputs already
  Batch judged_;             // the raw part that the last scores are of
  Checkpoint state_;
  nn::Sequential net_;
  DType dtype_;
  Criterion criterion_;
  int64_t batches_;
  Method method_;
  Stopwatch since_save_;
  std::optional<tensorboard::Writer> board_;
};

}  // namespace

int run_training(Settings settings, const Team& team) {
  if (!team.leads()) std::cout.setstate(std::ios::badbit);
  const auto folder = team.leads() ? std::make_unique<RunFolder>(settings) : nullptr;
  settings.out = team.from_leader(folder ? folder->path().string() : "");
  return Trainer(settings, team, folder.get(), start_of(settings, team, folder.get())).run();
}

}  // namespace train
