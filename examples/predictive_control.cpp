// Model-predictive control: a cart with a weak motor drives to a mark, and never past a wall behind
// it. At each tick it plans the next 20, applies the first force, and is disturbed.
#include <reel/reel.h>

#include <cmath>
#include <iostream>

using namespace reel;

/// The next position and speed, for rows of a position, a speed and a force.
static Tensor advance(const Tensor& rows) {
  const Tensor position = select(rows, -1, 0), speed = select(rows, -1, 1),
               force = select(rows, -1, 2);
  return stack({position + 0.1 * speed, speed + 0.1 * (force - 0.3 * speed * abs(speed))}, -1);
}

int main() {
  manual_seed(0);
  Tensor state = tensor({-3.0, 0.0}), plan = zeros({20, 3}, f64);
  const Tensor limits = tensor({HUGE_VAL, HUGE_VAL, 1.0}), weights = tensor({1.0, 0.1, 0.01});
  const auto cost = compile([&](const Tensor& z) { return sum(weights * square(z)); });
  const auto dynamics = compile([&](const Tensor& z) {
    return narrow(z, 1, 0, 2) - cat({unsqueeze(state, 0), advance(z[slice(0, -1)])});
  });
  // From the third row on, which is the first whose position the plan can change.
  const auto room = [](const Tensor& z) { return 0.1 - z(slice(2), 0); };

  double furthest = -HUGE_VAL;
  for (int tick = 0; tick < 80; ++tick) {
    const optim::Result best = optim::minimize(
        cost, plan,
        {.lower = -limits, .upper = limits, .equalities = dynamics, .inequalities = room});
    plan = best.x;  // if the wall cannot be avoided, this plan comes nearest to that
    state = advance(cat({state, plan(0, slice(2))})) + tensor({0.0, 0.002}) * randn({}, f64);
    furthest = std::max(furthest, state[0].item());
  }
  std::cout << "ends at " << state << ", and went as far as " << furthest << '\n';
  return all(abs(state) < 0.02) && furthest < 0.11 ? 0 : 1;
}
