// The lists of rates of several schedules together are PyTorch's.
#include <algorithm>
#include <array>
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

class Schedules : public testing::Test {
 protected:
  /// Expects the first rate now, and each later one after a call of `step`.
  void expect_rates(const std::function<void()>& step, const std::vector<double>& wanted) const {
    std::vector<double> rates{sgd.lr()};
    while (rates.size() < wanted.size()) {
      step();
      rates.push_back(sgd.lr());
    }
    EXPECT_CLOSE(tensor(rates), tensor(wanted));
  }

  /// The same for schedules that all step, in their order. Puts the rate back to 1.
  void expect_rates(std::vector<Schedule> all, const std::vector<double>& wanted) {
    expect_rates([&] { std::ranges::for_each(all, &Schedule::step); }, wanted);
    sgd.set_lr(1);
  }

  const Variable w{scalar(0.0)};
  SGD sgd{{w}, {.lr = 1}};
};

TEST_F(Schedules, GiveTheirRatesAlone) {
  expect_rates({StepLR(sgd, 2, 0.5)}, {1, 1, 0.5, 0.5, 0.25});
  expect_rates({ExponentialLR(sgd, 0.5)}, {1, 0.5, 0.25});
  expect_rates({CosineAnnealingLR(sgd, 3)}, {1, 0.75, 0.25, 0, 0.25, 0.75, 1});
  expect_rates({LinearLR(sgd, {0.5, 1, 2})}, {0.5, 0.75, 1, 1});
  expect_rates({LinearLR(sgd, {0, 1, 2})}, {0, 0.5, 1, 1});
  expect_rates({OneCycleLR(sgd, 4, 6, {0.5, Annealing::linear, 2, 2})}, {2, 3, 4, 3, 2, 1, 1});
}

TEST_F(Schedules, GatherNoRoundingAlone) {
  ExponentialLR decay(sgd, 0.999);
  for (int k = 1; k <= 1000; ++k) {
    decay.step();
    ASSERT_EQ(sgd.lr(), std::pow(0.999, k)) << k;
  }
}

TEST_F(Schedules, ComposeWhenTheyStepTogether) {
  expect_rates({ExponentialLR(sgd, 0.9), StepLR(sgd, 2, 0.1)}, {1, 0.9, 0.081, 0.0729, 0.006561});
  expect_rates({LinearLR(sgd, {0.5, 1, 2}), LinearLR(sgd, {0.5, 0, 4})},
               {0.25, 0.28125, 0.25, 0.125, 0, 0});
  expect_rates(
      {LinearLR(sgd, {0.1, 1, 3}), CosineAnnealingLR(sgd, 4, 0.01)},
      {0.1, 0.3428858223314, 0.3556433982822, 0.1558789816299, 0.01, 0.1549821433127, 0.505});
}

TEST_F(Schedules, AWarmUpFromZeroComposes) {
  expect_rates({LinearLR(sgd, {0, 1, 2}), ExponentialLR(sgd, 0.5)}, {0, 0.25, 0.25, 0.125});
}

TEST_F(Schedules, ACosineGoesOnFromTheEndOfAWarmUp) {
  LinearLR warm_up(sgd, {.start_factor = 0.01, .total_iters = 4});
  CosineAnnealingLR wave(sgd, 10);
  expect_rates([&] { warm_up.step(); }, {0.01, 0.2575, 0.505, 0.7525, 1});
  expect_rates([&] { wave.step(); }, {1, 0.9755282581476, 0.9045084971875});
}

TEST_F(Schedules, AFunctionGetsTheRateFromBeforeAWarmUpOrTheOneSetSince) {
  const auto harmonic = [](int64_t steps, double first) { return first / (1 + steps); };
  LinearLR warm_up(sgd, {.start_factor = 0.5});
  expect_rates({Schedule(sgd, harmonic)}, {1, 0.5, 1.0 / 3});
  warm_up = LinearLR(sgd, {.start_factor = 0.5});
  sgd.set_lr(0.5);
  expect_rates({Schedule(sgd, harmonic)}, {0.5, 0.25});
}

TEST_F(Schedules, KeepAReductionOnAPlateau) {
  CosineAnnealingLR wave(sgd, 6, 0.01);
  ReduceLROnPlateau plateau(sgd, {.factor = 0.5, .patience = 1});
  expect_rates([&] { wave.step(), plateau.step(1); },
               {1, 0.9336825748733, 0.7525, 0.2525, 0.13125, 0.02124441979114});
}

TEST_F(Schedules, GoOnFromARateThatWasSetUnlessTheyReplaceIt) {
  const auto after_setting = [&](const Schedule& schedule, const std::vector<double>& wanted) {
    sgd.set_lr(wanted[0]);
    expect_rates({schedule}, wanted);
  };
  after_setting(StepLR(sgd, 2, 0.5), {4, 4, 2});
  after_setting(ExponentialLR(sgd, 0.5), {4, 2, 1});
  after_setting(CosineAnnealingLR(sgd, 3), {4, 3, 1, 0, 0.25});
  after_setting(LinearLR(sgd, {0.5, 1, 2}), {4, 6, 8, 8});
  after_setting(OneCycleLR(sgd, 4, 6, {0.5, Annealing::linear, 2, 2}), {9, 3, 4});
  after_setting(Schedule(sgd, [](int64_t, double first) { return first; }), {4, 1});
}

TEST_F(Schedules, ARisingCosineTakesNoRateBelowZero) {
  CosineAnnealingLR wave(sgd, 3, 0.5);
  for (int k = 0; k < 4; ++k) wave.step();
  sgd.set_lr(0.125);
  expect_rates({wave}, {0.125, 0});
}

TEST_F(Schedules, ReachEveryGroupOfACompiledStep) {
  const Variable fast(scalar(0.0));
  SGD both({w, fast}, {.lr = 1});
  both.set_group({fast}, {.lr_scale = 3});
  ExponentialLR decay(both, 0.5);
  SequentialLR phases(both, {LinearLR(both, {0.5, 1, 1}), StepLR(both, 1, 0.25)}, {2});
  const auto step = compile([&] { both.step([&] { return -(w + fast); }); }, {.strict = true});
  for (int k = 0; k < 4; ++k) step(), phases.step(), decay.step();
  EXPECT_CLOSE(stack({w, fast}), (0.5 + 0.5 + 0.5 + 0.0625) * tensor({1.0, 3.0}));
}

TEST_F(Schedules, InSequenceEachStartsFromTheFirstRate) {
  const auto warm_up = [&] { return LinearLR(sgd, {0.1, 1, 2}); };
  expect_rates(
      {SequentialLR(sgd, {warm_up(), CosineAnnealingLR(sgd, 4), ExponentialLR(sgd, 0.5)}, {2, 5})},
      {0.1, 0.55, 1, 0.8535533905933, 0.5, 1, 0.5, 0.25});
  expect_rates(
      {SequentialLR(sgd, {warm_up(), CosineAnnealingLR(sgd, 4)}, {3}), ExponentialLR(sgd, 0.9)},
      {0.1, 0.495, 0.81, 0.9, 0.6913782463806, 0.3645, 0.09608362043175});
  expect_rates({SequentialLR(sgd, {StepLR(sgd, 1, 0.5), warm_up()}, {2})}, {1, 0.5, 0.1, 0.55, 1});
  expect_rates({SequentialLR(sgd, {warm_up(), StepLR(sgd, 1, 0.5)}, {0})}, {1, 0.5, 0.25});
}

TEST_F(Schedules, InSequenceAWarmUpLeadsIntoOneCycle) {
  const LinearLR warm_up(sgd, {0.5, 1, 2});
  const OneCycleLR cycle(sgd, 4, 6, {0.5, Annealing::linear, 2, 2});
  expect_rates({SequentialLR(sgd, {warm_up, cycle}, {2})}, {1, 1.5, 2, 3, 4, 3, 2, 1});
}

TEST_F(Schedules, SequencesNest) {
  const SequentialLR inner(sgd, {StepLR(sgd, 1, 0.5), StepLR(sgd, 1, 0.25)}, {2});
  expect_rates({SequentialLR(sgd, {LinearLR(sgd, {0.1, 1, 1}), inner}, {1})},
               {0.1, 1, 0.5, 1, 0.25});
}

TEST_F(Schedules, RefuseBadSequencesAndFractionalCounts) {
  SGD other({w});
  const StepLR stairs(sgd, 1);
  EXPECT_ERROR("one schedule more than milestones, got 0 and 0", SequentialLR(sgd, {}, {}));
  EXPECT_ERROR("one schedule more than milestones, got 1 and 1", SequentialLR(sgd, {stairs}, {3}));
  EXPECT_ERROR("must rise from 0, got -1", SequentialLR(sgd, {stairs, stairs}, {-1}));
  EXPECT_ERROR("got 2 after 3", SequentialLR(sgd, {stairs, stairs, stairs}, {3, 2}));
  EXPECT_ERROR("schedule 1 is of another optimizer",
               SequentialLR(sgd, {stairs, StepLR(other, 1)}, {3}));
  EXPECT_ERROR("StepLR: step_size must be a whole number, got 2.5", StepLR(sgd, 2.5));
  EXPECT_ERROR("CosineAnnealingLR: t_max must be a whole", CosineAnnealingLR(sgd, 1.5));
  EXPECT_ERROR("OneCycleLR: total_steps must be a whole", OneCycleLR(sgd, 100, 1.5));
  expect_rates({StepLR(sgd, 2.0, 0.5)}, {1, 1, 0.5});
}

struct Composed {
  SGD sgd{{Variable(scalar(0.0))}, {.lr = 0.3}};
  SequentialLR phases{sgd, {LinearLR(sgd, {0.1, 1, 3}), CosineAnnealingLR(sgd, 5, 1e-3)}, {3}};
  StepLR stairs{sgd, 4, 0.7};
  ReduceLROnPlateau plateau{sgd, {.factor = 0.9, .patience = 4}};

  double step() {
    phases.step();
    stairs.step();
    plateau.step(1);
    return sgd.lr();
  }

  void load_part(int part, const Composed& from) {
    if (part == 0) sgd.load_state_dict(from.sgd.state_dict());
    if (part == 1) phases.load_state_dict(from.phases.state_dict());
    if (part == 2) stairs.load_state_dict(from.stairs.state_dict());
    if (part == 3) plateau.load_state_dict(from.plateau.state_dict());
  }
};

TEST_F(Schedules, ComposedOnesResumeToTheBitAtAnyStepAndInAnyOrder) {
  std::array order{0, 1, 2, 3};
  do {
    Composed unbroken;
    auto broken = std::make_unique<Composed>();
    for (int k = 0; k < 12; ++k) {
      auto resumed = std::make_unique<Composed>();
      for (const int part : order) resumed->load_part(part, *broken);
      ASSERT_EQ(resumed->step(), unbroken.step()) << k;
      broken = std::move(resumed);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Schedules, OneAloneResumesIntoALongerOne) {
  CosineAnnealingLR brief(sgd, 2);
  expect_rates([&] { brief.step(); }, {1, 0.5, 0});
  const StateDict optimizer = sgd.state_dict(), schedule = brief.state_dict();
  CosineAnnealingLR longer(sgd, 6);
  longer.load_state_dict(schedule);
  expect_rates({longer}, {0.75, 0.5, 0.25});
  sgd.load_state_dict(optimizer);
  expect_rates({longer}, {0, 0.5, 0.25});
}

TEST_F(Schedules, AStateWithNoRateGivesTheSchedulesOwn) {
  ExponentialLR decay(sgd, 0.5);
  decay.load_state_dict({{"steps", scalar(int64_t{3})}, {"first_rate", scalar(4.0)}});
  expect_rates({decay}, {0.5, 0.25});
}

TEST_F(Schedules, LoadEverythingOrNothing) {
  ExponentialLR decay(sgd, 0.5);
  StateDict bad = decay.state_dict();
  decay.step();
  const StateDict before = decay.state_dict();
  bad.at("rate") = scalar(-1.0);
  EXPECT_ERROR("load_state_dict: the rate must be finite", decay.load_state_dict(bad));
  bad.erase("alone");
  EXPECT_ERROR("the state has no \"alone\"", decay.load_state_dict(bad));
  EXPECT_SAME(decay.state_dict(), before);
}

TEST_F(Schedules, APlateauResumesAndTakesATensor) {
  ReduceLROnPlateau plateau(sgd, {.factor = 0.5, .patience = 1}), resumed = plateau;
  for (const double metric : {3, 2, 2}) plateau.step(metric);
  EXPECT_EQ(sgd.lr(), 1);
  resumed.load_state_dict(plateau.state_dict());
  EXPECT_ERROR("the metric needs one element, got shape [2]", resumed.step(ones({2})));
  resumed.step(scalar(2.0F));
  EXPECT_EQ(sgd.lr(), 0.5);
}

TEST_F(Schedules, APlateausThresholdIsAShareOfTheBestValuesMagnitude) {
  using Mode = PlateauOptions::Mode;
  const auto is_gain = [&](Mode mode, double best, double next, double threshold = 0.1) {
    sgd.set_lr(1);
    ReduceLROnPlateau plateau(sgd, {.mode = mode, .patience = 0, .threshold = threshold});
    plateau.step(best);
    plateau.step(next);
    return sgd.lr() == 1;
  };
  for (const double best : {-10, 10}) {
    for (const double change : {-1.1, -0.9, 0.0, 0.9, 1.1}) {
      EXPECT_EQ(is_gain(Mode::min, best, best + change), change < -1) << best << ' ' << change;
      EXPECT_EQ(is_gain(Mode::max, best, best + change), change > 1) << best << ' ' << change;
    }
  }
  EXPECT_TRUE(is_gain(Mode::max, 1, 3, 1));
  EXPECT_FALSE(is_gain(Mode::min, -1, NAN));
}

}  // namespace
}  // namespace reel::test
