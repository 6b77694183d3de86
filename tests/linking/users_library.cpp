#include "users_library.h"

#include <reel/ops.h>

reel::Tensor noisy_square(const reel::Tensor& x) { return x * x + rand_like(x); }
