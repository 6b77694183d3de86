// Checkpoints of format version 1, which every later release must open whole and go on from.
// Each holds a state after three steps, and under "later" the parameters after three more.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

struct Run {
  nn::Sequential net{nn::Linear(2, 3), nn::BatchNorm1d(3), nn::Tanh(), nn::Dropout(0.1),
                     nn::Linear(3, 1)};
  std::unique_ptr<Optimizer> optimizer;
  std::optional<Schedule> schedule;
  std::optional<ReduceLROnPlateau> plateau;

  explicit Run(const std::string& name) {
    net.to(f64);
    const std::vector<Variable> p = net.parameters();
    if (name == "sgd") schedule = CosineAnnealingLR(use(SGD(p, {.lr = 0.1, .momentum = 0.9})), 10);
    if (name == "adam")
      plateau.emplace(use(Adam(p, {.amsgrad = true})), PlateauOptions{.patience = 0});
    if (name == "adamw") use(AdamW(p));
    if (name == "rmsprop") use(RMSprop(p, {.momentum = 0.5, .centered = true}));
    if (name == "adagrad") use(Adagrad(p));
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
      if (schedule) schedule->step();
      if (plateau) plateau->step(loss.item());
    }
  }

  [[nodiscard]] StateDict state() const {
    StateDict all = with_prefix("net.", net.state_dict());
    all.merge(with_prefix("optimizer.", optimizer->state_dict()));
    if (schedule) all.merge(with_prefix("schedule.", schedule->state_dict()));
    if (plateau) all.merge(with_prefix("schedule.", plateau->state_dict()));
    all.emplace("generator", rng_state());
    return all;
  }

  void resume(const StateDict& all) {
    net.load_state_dict(without_prefix("net.", all));
    optimizer->load_state_dict(without_prefix("optimizer.", all));
    if (schedule) schedule->load_state_dict(without_prefix("schedule.", all));
    if (plateau) plateau->load_state_dict(without_prefix("schedule.", all));
    set_rng_state(all.at("generator"));
  }
};

class Version1 : public testing::TestWithParam<const char*> {
 protected:
  const std::string file = std::string(REEL_FIXTURES "/v1/") + GetParam() + ".safetensors";
};

TEST_P(Version1, LoadsWholeAndResumes) {
  StateDict saved = load(file);
  const Tensor later = saved.extract("later").mapped();
  test::Run run(GetParam());
  run.resume(saved);
  EXPECT_SAME(run.state(), saved);
  run.take_three_steps();
  EXPECT_CLOSE(pack(run.net.parameters()), later, 1e-7);
}

// For a new optimizer, with --gtest_also_run_disabled_tests. It never replaces a fixture.
TEST_P(Version1, DISABLED_IsWritten) {
  ASSERT_FALSE(std::filesystem::exists(file));
  manual_seed(0);
  test::Run run(GetParam());
  run.take_three_steps();
  StateDict saved = run.state();
  run.take_three_steps();
  saved.emplace("later", pack(run.net.parameters()));
  save(file, saved);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, Version1,
                         testing::Values("sgd", "adam", "adamw", "rmsprop", "adagrad", "sls",
                                         "lbfgs", "bfgs", "steepest", "newton_cg",
                                         "conjugate_gradient"));

}  // namespace
}  // namespace reel::test
