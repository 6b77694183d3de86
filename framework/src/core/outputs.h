// The columns of a structured primitive's row that are functions.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

#include <optional>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct Structure {
  /// Output k: memory of the right shape, dtype and order for a kernel to fill, or undefined if
  /// this call has fewer outputs. A moving primitive gives its finished result.
  Tensor (*output)(const Call& call, int device, size_t k);
  /// The input that output k may be written over, if it has the output's layout.
  std::optional<size_t> (*reusable_input)(Attributes attributes, size_t input_count, size_t k);
  bool (*are_equal)(Attributes a, Attributes b);
};

const Structure& structure_of(Prim prim);

}  // namespace reel::detail

REEL_INTERNAL_END
