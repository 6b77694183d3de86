// reel-events FOLDER: writes event files for test_tensorboard.py to read.
#include <reel/reel.h>
#include <reel/tensorboard.h>

#include <cmath>

using namespace reel;

int main(int /*argc*/, char** argv) {
  const tensorboard::Writer first(argv[1]);
  for (int step = 0; step < 5; ++step) first.add_scalar("loss/früh", 1.0 / (1 + step), step);
  first.add_histogram("spread", cat({arange(10, f32), full({2}, NAN), full({1}, HUGE_VAL)}), 1, 3);
  first.add_histogram("equal", Variable(ones({2, 2})), 1);
  first.add_histogram("empty", zeros({0}), 1);
  const tensorboard::Writer resumed(argv[1], {.purge_step = 3});
  resumed.add_scalar("loss/früh", scalar(7), 3);
}
