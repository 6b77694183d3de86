// A program for gdb to stop in. test_gdb.py prints its variables.
#include <reel/reel.h>

using namespace reel;

[[gnu::noinline]] void stop_here(const void* /*kept*/) { asm volatile(""); }

int main() {
  const Tensor nothing, flags = tensor({true, false}), count = scalar(7, i64);
  const Tensor turned = transpose(tensor({{1.5, 2.0}, {3.0, 4.0}}, f32));
  const Tensor backwards = flip(arange(100, i32), 0), empty = zeros({0, 3}, f64);
  const Variable weight(tensor({0.25, -1.0}, f64));
  const Tensor loss = sum(weight.value());
  const Shape shape = turned.shape();
  stop_here(&shape);
  const auto twice = compile([](const Tensor& x) {
    Tensor doubled = 2 * x;
    stop_here(&doubled);
    return doubled;
  });
  for (int call = 0; call < 2; ++call) twice(turned);
}
