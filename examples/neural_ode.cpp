// Learns the friction of a pendulum from its swings: a small network is the unknown term of the
// equation.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main() {
  manual_seed(0);
  const Tensor starts = 2 * rand({16, 2}, f64) - 1, times = linspace(0, 4, 9, f64);
  const auto swings = [&](const Function& friction) {
    const auto field = [&](const Tensor& /*t*/, const Tensor& y) {
      const Tensor angle = narrow(y, 1, 0, 1), speed = narrow(y, 1, 1, 1);
      return cat({speed, -sin(angle) - friction(speed)}, 1);
    };
    return odeint(field, starts, times, {.rtol = 1e-5, .atol = 1e-6});
  };
  const Function truth = [](const Tensor& speed) { return 0.1 * speed + 0.4 * pow(speed, 3); };
  const Tensor measured = swings(truth);

  nn::Sequential net{nn::Linear(1, 16), nn::GELU(), nn::Linear(16, 1)};
  net.to(f64);
  // With a short memory, Adam does not linger at the best linear friction.
  optim::Adam adam(net.parameters(), {.lr = 0.03, .beta2 = 0.9});
  const auto train = compile(
      [&] { return adam.step([&] { return nn::mse_loss(swings(std::ref(net)), measured); }); },
      {.fixed = true});
  optim::CosineAnnealingLR schedule(adam, 1000);
  for (int step = 0; step < 1000; ++step) {
    train();
    schedule.step();
  }

  const Tensor speeds = unsqueeze(linspace(-0.8, 0.8, 9, f64), 1);
  const double error = amax(abs(net(speeds) - truth(speeds))).item();
  std::cout << "the friction is off by at most " << error << '\n';
  return error < 0.03 ? 0 : 1;
}
