// A program that links reel, as its own shared library does, and takes the layers that the library
// has left. The two must have one tape, one generator and one set of modes between them.
#include <reel/onnx.h>
#include <reel/reel.h>

#include "expect.h"
#include "users_library.h"

using namespace reel;

int main(int argc, char** argv) {
  const Variable w(scalar(3.0));
  EXPECT(grad(2 * noisy_square(noisy_square(w) * 0 + w), w).item() == 12);
  {
    const NoGrad off;
    EXPECT(!noisy_square(w).requires_grad());
  }
  manual_seed(1);
  const Tensor drawn = rand({}, f64);
  manual_seed(1);
  EXPECT(equal(noisy_square(scalar(0.0)), drawn));
  const auto compiled = compile(noisy_square, {.strict = true});
  for (const double x : {2.0, 3.0}) EXPECT(floor(compiled(scalar(x))).item() == x * x);

  if (argc > 1) {  // This never runs, and makes the linker take all the other layers.
    onnx::save(argv[1], nn::Linear(1, 1), {data::read_csv(argv[1]).features});
    save(argv[1], load(argv[1]));
    optim::minimize(noisy_square, w.detach());
  }
}
