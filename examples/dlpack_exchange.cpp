// Tensors cross to another library and back through DLPack.
#include <reel/dlpack.h>
#include <reel/reel.h>

#include <iostream>

using namespace reel;

/// Stands for the other library: it doubles a vector in place, if it may.
bool double_in_place(const DLManagedTensorVersioned& lent) {
  if (lent.flags & DLPACK_FLAG_BITMASK_READ_ONLY) return false;
  const DLTensor& x = lent.dl_tensor;
  for (int64_t i = 0; i < x.shape[0]; ++i) static_cast<double*>(x.data)[i * x.strides[0]] *= 2;
  return true;
}

int main() {
  Tensor x = tensor({1.0, 2.0, 3.0});

  DLManagedTensorVersioned* shared =
      to_dlpack(x, {.lend = true});  // x still holds the elements: read-only
  const bool wrote_shared = double_in_place(*shared);
  shared->deleter(shared);

  DLManagedTensorVersioned* owned = to_dlpack(std::move(x));  // nothing else holds them
  double_in_place(*owned);
  const Tensor doubled = from_dlpack(owned, {.give_up = true});  // no copy on either way

  std::cout << doubled << '\n';
  return !wrote_shared && equal(doubled, tensor({2.0, 4.0, 6.0})) ? 0 : 1;
}
