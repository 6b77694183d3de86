#include "start.h"

#include <algorithm>
#include <iostream>

#include "length.h"
#include "method.h"
#include "model.h"
#include "pretrained.h"

namespace train {
namespace {

using namespace reel;

/// A link is kept if only its own name tells the format, or if it leads to a pipe with no name, as
/// /dev/stdin may.
void make_paths_absolute(Recipe& recipe) {
  if (recipe.data == "fashion-mnist" || recipe.data == "generated") return;
  const fs::path given = fs::absolute(recipe.data);
  const fs::path resolved = fs::is_fifo(given) ? given : fs::weakly_canonical(given);
  recipe.data = is_table(resolved) && !is_table(given) ? given : resolved;
}

bool has_model(const Checkpoint& saved, const std::string& model) {
  if (model == "auto") return true;
  if (is_onnx(model) != saved.onnx.defined()) return false;
  return is_onnx(model) ? equal(onnx_bytes_of(model), saved.onnx)
                        : layers_of(model) == saved.layers;
}

/// The stored recipe, unless the command line contradicts it. The data and the model's file may
/// have moved, so their contents are compared and not their paths.
Recipe resumed_recipe(const Settings& settings, const Checkpoint& saved) {
  nlohmann::json recipe = saved.recipe;
  const nlohmann::json asked = settings.recipe;
  for (const std::string& field : settings.given) {
    const bool may_change = field == "epochs" || field == "data" || field == "lr" ||
                            field == "encoding" ||
                            (field == "patience" && saved.recipe.val_fraction > 0);
    if (may_change) recipe[field] = asked[field];
    if (field == "model" ? has_model(saved, settings.recipe.model)
                         : recipe[field] == asked[field] || asked[field] == "auto")
      continue;
    fail("the run was started with ", field, " ", recipe[field], " and cannot resume with ",
         asked[field]);
  }
  return recipe;
}

/// With fewer training rows, a third hidden layer does not pay, and more weight decay does.
constexpr int64_t small_table = 2000;

void choose_model(Checkpoint& state, int64_t rows) {
  state.recipe.model = !is_table(state.recipe.data) ? "mlp" : rows < small_table ? "mlp2" : "mlp3";
  state.layers = layers_of(state.recipe.model);
}

/// A table is learned until it rivals gradient boosting, in a few seconds. docs/performance.md has
/// the tables that these numbers were chosen on.
void choose_for_table(Checkpoint& state, const data::Batch& train, const Team& team) {
  Recipe& recipe = state.recipe;
  const int64_t rows = train.x.size(0);
  recipe.optimizer = "adamw";
  if (recipe.batch_size == 0)
    recipe.batch_size = rows < small_table ? 32
                        : rows < 10'000    ? 64
                        : rows < 30'000    ? 128
                        : rows < 200'000   ? 256
                                           : 512;
  if (recipe.weight_decay < 0) recipe.weight_decay = rows < small_table ? 0.5 : 0.1;
  // A run that may stop early has no length for a schedule to follow.
  if (recipe.patience > 0) return;
  if (recipe.schedule == "auto") recipe.schedule = "onecycle";
  if (recipe.lr == 0) recipe.lr = recipe.schedule == "onecycle" ? 0.005 : 1e-3;
  if (recipe.epochs == 0)
    recipe.epochs =
        std::stoll(team.from_leader(team.leads() ? text(epochs_by_trial(state, train)) : ""));
}

void choose_defaults(Recipe& recipe, const Tensor& x) {
  const int64_t rows = x.size(0);
  if (recipe.optimizer == "auto") recipe.optimizer = "adam";
  if (recipe.schedule == "auto") recipe.schedule = "none";
  recipe.weight_decay = std::max(recipe.weight_decay, 0.0);
  const bool is_lbfgs = recipe.optimizer == "lbfgs";
  if (recipe.lr == 0 && !searches_its_step(recipe))
    recipe.lr = recipe.optimizer == "sgd" ? 1e-2 : 1e-3;
  if (recipe.batch_size == 0)
    recipe.batch_size = is_lbfgs        ? std::max<int64_t>(4'000'000 / x[0].numel(), 128)
                        : rows < 10'000 ? 32
                                        : 128;
  if (recipe.epochs > 0) return;
  recipe.epochs = is_lbfgs ? 5 : std::clamp<int64_t>(2000 / (rows / recipe.batch_size + 1), 5, 200);
  if (recipe.patience > 0) recipe.epochs = std::max(10 * recipe.epochs, 5 * recipe.patience);
}

/// FNV-1a over the values of all parts, a word at a time.
std::string fingerprint_of(const Dataset& set) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto mix = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x100000001B3, 29); };
  for (const Tensor* each :
       {&set.train.x, &set.train.y, &set.test.x, &set.test.y, &set.val.x, &set.val.y}) {
    if (const Tensor packed = contiguous(*each); packed.dtype() == u8) {
      std::ranges::for_each(packed.data<uint8_t>(), mix);
    } else {
      for (const double value : packed.to_vector<double>()) mix(std::bit_cast<uint64_t>(value));
    }
  }
  return text(std::hex, hash);
}

/// The checkpoint to go on from, if there is one. Only the leader sees the folder.
std::optional<Checkpoint> checkpoint_in(const RunFolder* folder, const Team& team) {
  Checkpoint::Contents saved;
  if (folder && folder->has_checkpoint()) saved = Checkpoint::read(folder->path()).contents();
  saved.tensors = team.from_leader(saved.tensors);
  if (saved.tensors.empty()) return {};
  saved.texts = nlohmann::json::parse(team.from_leader(nlohmann::json(saved.texts).dump()));
  return Checkpoint::from(saved);
}

Checkpoint first_state(const Recipe& recipe) {
  Checkpoint state{recipe};
  if (recipe.patience > 0 && recipe.val_fraction == 0) state.recipe.val_fraction = 0.1;
  if (is_onnx(recipe.model)) {
    state.onnx = onnx_bytes_of(recipe.model);
  } else if (recipe.model != "auto") {
    state.layers = layers_of(recipe.model);
  }
  return state;
}

}  // namespace

Start start_of(Settings& settings, const Team& team, const RunFolder* folder) {
  make_paths_absolute(settings.recipe);
  const auto saved = settings.resume ? checkpoint_in(folder, team) : std::nullopt;
  if (settings.resume && !saved)
    std::cout << "There is no checkpoint yet, so the run starts over.\n";
  Checkpoint state = saved ? *saved : first_state(settings.recipe);
  if (saved) state.recipe = resumed_recipe(settings, state);
  const Settled settled = saved ? Settled{state.encoding.table, state.encoding.class_names, true}
                          : state.onnx.defined() ? settled_by(state.onnx)
                                                 : Settled();
  Dataset set = load_dataset(state.recipe, settings, settled);
  const std::string fingerprint = fingerprint_of(set);
  // The generated set is known by its name, since normal draws may differ in their last bits.
  const bool is_generated =
      saved && saved->recipe.data == "generated" && state.recipe.data == "generated";
  if (saved && !is_generated && fingerprint != state.fingerprint)
    fail(state.recipe.data, " is not the data that this run was started with");
  if (fingerprint != team.from_leader(fingerprint))
    fail(state.recipe.data, " holds other data here than on rank 0");
  state.fingerprint = fingerprint;
  if (state.recipe.test_fraction < 0) state.recipe.test_fraction = set.test_fraction;
  if (!saved) state.encoding = scaled_encoding(set, state.recipe, state.onnx);
  state.encoding.constant = set.encoding.constant;
  if (state.recipe.model == "auto") choose_model(state, set.train.x.size(0));
  if (state.recipe.optimizer == "auto" && is_table(state.recipe.data) && !state.onnx.defined())
    choose_for_table(state, set.train, team);
  choose_defaults(state.recipe, set.train.x);
  const double factor = saved && saved->recipe.lr > 0 ? state.recipe.lr / saved->recipe.lr : 1;
  return {std::move(set), std::move(state), factor};
}

}  // namespace train
