// Checkpoints of each format version, which every later release must open whole and go on from.
// Each holds a state after three steps, and under "later" the parameters after three more.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

struct Run {
  nn::Sequential net{nn::Linear(2, 3), nn::BatchNorm1d(3), nn::Tanh(), nn::Dropout(0.1),
                     nn::Linear(3, 1)};
  std::unique_ptr<Optimizer> optimizer;
  std::map<std::string, Schedule> schedules;  // by prefix
  std::optional<ReduceLROnPlateau> plateau;

  explicit Run(const std::string& name) {
    net.to(f64);
    const std::vector<Variable> p = net.parameters();
    if (name == "sgd")
      schedules.emplace("schedule.",
                        CosineAnnealingLR(use(SGD(p, {.lr = 0.1, .momentum = 0.9})), 10));
    if (name == "composed") {
      SGD& sgd = use(SGD(p, {.lr = 0.1}));
      schedules.emplace("warm_up.", LinearLR(sgd));
      schedules.emplace("wave.", CosineAnnealingLR(sgd, 10));
      plateau.emplace(sgd, PlateauOptions{.factor = 0.5, .patience = 1, .threshold = 0.9});
    }
    if (name == "sequential") {
      Adam& adam = use(Adam(p, {.lr = 0.1}));
      schedules.emplace(
          "schedule.",
          SequentialLR(adam, {LinearLR(adam), CosineAnnealingLR(adam, 4), ExponentialLR(adam, 0.5)},
                       {2, 4}));
    }
    if (name == "adam")
      plateau.emplace(use(Adam(p, {.amsgrad = true})), PlateauOptions{.patience = 0});
    if (name == "adamw") use(AdamW(p));
    if (name == "rmsprop") use(RMSprop(p, {.momentum = 0.5, .centered = true}));
    if (name == "adagrad") use(Adagrad(p));
    if (name == "muon") use(Muon({p[0], p[4]}, {.lr = 0.02}));
    if (name == "sls") use(SLS(p));
    if (name == "lbfgs") use(Descent(p));
    if (name == "bfgs") use(Descent(p, {.direction = direction::BFGS{}}));
    if (name == "steepest") use(Descent(p, {.direction = direction::Steepest{}}));
    if (name == "newton_cg") use(Descent(p, {.direction = direction::NewtonCG{}}));
    if (name == "conjugate_gradient")
      use(Descent(p, {.direction = direction::ConjugateGradient{}, .line_search = HagerZhang{}}));
  }

  template <class T>
  T& use(T made) {
    optimizer = std::make_unique<T>(std::move(made));
    return static_cast<T&>(*optimizer);
  }

  void take_three_steps() {
    const Tensor x = sin(reshape(arange(0, 24, f64), {12, 2}));
    for (int k = 0; k < 3; ++k) {
      const Tensor loss =
          optimizer->step([&] { return nn::mse_loss(net(x), narrow(square(x), 1, 0, 1)); });
      for (auto& [prefix, schedule] : schedules) schedule.step();
      if (plateau) plateau->step(loss.item());
    }
  }

  [[nodiscard]] StateDict state() const {
    StateDict all = with_prefix("net.", net.state_dict());
    all.merge(with_prefix("optimizer.", optimizer->state_dict()));
    for (const auto& [prefix, schedule] : schedules)
      all.merge(with_prefix(prefix, schedule.state_dict()));
    if (plateau) all.merge(with_prefix("schedule.", plateau->state_dict()));
    all.emplace("generator", rng_state());
    return all;
  }

  void resume(const StateDict& all) {
    net.load_state_dict(without_prefix("net.", all));
    optimizer->load_state_dict(without_prefix("optimizer.", all));
    for (auto& [prefix, schedule] : schedules)
      schedule.load_state_dict(without_prefix(prefix, all));
    if (plateau) plateau->load_state_dict(without_prefix("schedule.", all));
    set_rng_state(all.at("generator"));
  }
};

class Checkpoint : public testing::TestWithParam<const char*> {
 protected:
  const std::filesystem::path file = std::string(REEL_FIXTURES "/") + GetParam() + ".safetensors";
};

TEST_P(Checkpoint, LoadsWholeAndResumes) {
  StateDict saved = load(file);
  const Tensor later = saved.extract("later").mapped();
  test::Run run(file.stem().string());
  run.resume(saved);
  if (file.parent_path().filename() == "v1" && !run.schedules.empty()) {  // what version 2 adds
    saved.emplace("schedule.rate", saved.at("optimizer.lr"));
    saved.emplace("schedule.alone", scalar(true));
  }
  StateDict state = run.state();
  if (file.parent_path().filename() < "v3") state.erase("optimizer.fingerprints");
  EXPECT_SAME(state, saved);
  run.take_three_steps();
  EXPECT_CLOSE(pack(run.net.parameters()), later, 1e-7);
}

// For a new optimizer, with --gtest_also_run_disabled_tests. It never replaces a fixture.
TEST_P(Checkpoint, DISABLED_IsWritten) {
  ASSERT_FALSE(std::filesystem::exists(file));
  manual_seed(0);
  test::Run run(file.stem().string());
  run.take_three_steps();
  StateDict saved = run.state();
  run.take_three_steps();
  saved.emplace("later", pack(run.net.parameters()));
  save(file, saved);
}

INSTANTIATE_TEST_SUITE_P(Version1, Checkpoint,
                         testing::Values("v1/sgd", "v1/adam", "v1/adamw", "v1/rmsprop",
                                         "v1/adagrad", "v1/sls", "v1/lbfgs", "v1/bfgs",
                                         "v1/steepest", "v1/newton_cg", "v1/conjugate_gradient"));
// Only Muon and the schedules' entries are new in version 2.
INSTANTIATE_TEST_SUITE_P(Version2, Checkpoint,
                         testing::Values("v2/sgd", "v2/composed", "v2/sequential", "v2/muon"));
// Version 3 adds the fingerprints of the parameters.
INSTANTIATE_TEST_SUITE_P(Version3, Checkpoint, testing::Values("v3/adam", "v3/sgd", "v3/muon"));

}  // namespace
}  // namespace reel::test
