// A program and the library pass pooled memory to each other in each compiled call. This must work
// with AddressSanitizer in either of them alone.
#include <reel/reel.h>

#include <iostream>

#ifdef LIBRARY_IS_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

using namespace reel;

namespace {

bool compiled_calls_are_right() {
  const auto powers = compile([](const Tensors& xs, int exponent) {
    Tensors results;
    for (const Tensor& x : xs) results.push_back(pow(x, exponent));
    return results;
  });
  const Variable x(tensor({1.0, 2.0, 3.0}));
  bool right = true;
  for (int call = 0; call < 60; ++call) {
    const Tensors results = powers(Tensors(1 + call % 20, x), 2);  // lists of many block sizes
    right = right && equal(grad(sum(stack(results)), x), 2.0 * std::ssize(results) * x);
  }
  return right;
}

#ifdef LIBRARY_IS_SANITIZED
bool only_live_elements_are_addressable() {
  Tensor x = arange(101, f64);
  const double* elements = x.data<double>().data();
  const bool is_fenced =
      !__asan_address_is_poisoned(elements + 100) && __asan_address_is_poisoned(elements + 101);
  x = Tensor();
  return is_fenced && __asan_address_is_poisoned(elements);
}
#endif

}  // namespace

int main() {
  if (!compiled_calls_are_right()) {
    std::cerr << "a compiled call gave a wrong gradient\n";
    return 1;
  }
#ifdef LIBRARY_IS_SANITIZED
  if (!only_live_elements_are_addressable()) {
    std::cerr << "the library does not poison its free memory\n";
    return 1;
  }
#endif
}
