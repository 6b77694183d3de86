// The `sample_image` primitive as a composition. It serves on a GPU, in generated C and in an
// export, and gives the primitive's higher derivatives.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/attributes.h>
#include <reel/tensor.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

Tensor sampled_by_gathers(SampleAttrs attrs, const Tensor& images, const Tensor& across,
                          const Tensor& down);

}  // namespace reel::detail

REEL_INTERNAL_END
