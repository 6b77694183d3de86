// A user's shared library, which links reel and takes only a little of it.
#pragma once

#include <reel/tensor.h>

reel::Tensor noisy_square(const reel::Tensor& x);
