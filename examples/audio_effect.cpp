// An audio effect that plays while it is being trained. A small LSTM learns to sound like a
// distortion pedal. The audio thread runs it under a deadline, and gets new weights as they come.
#include <reel/reel.h>

#include <atomic>
#include <cmath>
#include <iostream>
#include <thread>

using namespace reel;

constexpr int block_size = 64;

/// The pedal: a soft clipper and a low-pass filter, whose state is its last output.
float pedal(float x, float last) { return 0.5F * last + 0.5F * std::tanh(3 * x); }

/// Plays blocks until it is told to stop, as a sound card's callback would. It allocates nothing
/// and never waits for the trainer. Returns how far its first and its last block were off.
std::pair<float, float> play(Realtime& effect, const std::atomic<bool>& is_trained) {
  std::array<float, block_size> dry{}, wet{};
  float phase = 0, last = 0, first_error = -1;
  for (int blocks_left = 4;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    for (float& sample : dry) sample = 0.8F * std::sin(phase = std::fmod(phase + 0.2F, 6.2831853F));
    if (!effect({dry}, {wet})) wet = dry;
    float error = 0;
    for (int k = 0; k < block_size; ++k)
      error = std::max(error, std::abs(wet[k] - (last = pedal(dry[k], last))));
    if (first_error < 0) first_error = error;
    if (is_trained && --blocks_left == 0) return {first_error, error};
  }
}

int main() {
  manual_seed(0);
  const nn::LSTM lstm(1, 16);
  const nn::Linear head(16, 1);

  // The effect has its own copy of the weights, and of the state that goes from block to block.
  const Variable h(zeros({1, 16}), false), c(zeros({1, 16}), false);
  const auto process = [&](const Tensor& block) {
    const auto [y, state] = lstm(unsqueeze(block, 1), {h, c});
    h.assign(state.h);
    c.assign(state.c);
    return head(y);
  };
  Realtime effect = realtime(process, {zeros({block_size})});

  std::atomic<bool> is_trained = false;
  std::pair<float, float> errors;
  std::thread audio([&] { errors = play(effect, is_trained); });

  std::vector<Variable> weights = lstm.parameters();
  for (const Variable& each : head.parameters()) weights.push_back(each);
  optim::Adam adam(weights, {.lr = 0.02});
  const auto learn = compile([&] {
    const Tensor time = reshape(arange(48, f32), {48, 1, 1});
    const Tensor dry = rand({8, 1}) * sin(0.5 * rand({8, 1}) * time + 6.3 * rand({8, 1}));
    const auto step = [](const Tensor& last, const Tensor& x) {
      const Tensor y = 0.5 * last + 0.5 * tanh(3 * x);
      return std::pair(y, y);
    };
    const Tensor wanted = scan(step, zeros({8, 1}), dry).second;
    return adam.step([&] { return nn::mse_loss(head(lstm(dry).output), wanted); });
  });
  for (int step = 1; step <= 1000; ++step) {
    if (step == 800) adam.set_lr(0.002);
    learn();
    if (step % 20 == 0) effect.refresh();
  }
  is_trained = true;
  audio.join();

  std::cout << "The first block was off by " << errors.first << ", and the last by "
            << errors.second << '\n';
  return errors.second < 0.05 ? 0 : 1;
}
