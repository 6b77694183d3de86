#include <reel/internal/checks.h>
#include <reel/internal/image_sampling.h>
#include <reel/internal/subtape.h>

#include "rules/batching.h"
#include "tape/compound_op.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

/// Whole places along an axis.
struct Pixels {
  Pixels(const Tensor& places, int64_t size)
      : is_inside((places >= 0) & (places < size)), index(where(is_inside, places, 0).to(i64)) {}

  Tensor is_inside, index;
};

InnerTape gathered_again(const SavedCall& s) {
  const Tensors roots{fresh_root(s.in(0)), fresh_root(s.in(1)), fresh_root(s.in(2))};
  const Scoped taping(modes.taping, true);
  return {{sampled_by_gathers(s.attrs<SampleAttrs>(), roots[0], roots[1], roots[2])}, roots};
}

Tensor pull_samples(Pull& s) {
  return one_of_three(s, [&]() -> Outputs {
    if (modes.taping) {
      const Tensors all = gathered_again(s).pull_back({s.g}, {true, true, true}, true);
      return {all[0], all[1], all[2]};
    }
    SampleAttrs attrs = s.attrs<SampleAttrs>();
    attrs.wants_images = entry_of(s.entry.inputs()[0]) != nullptr;
    const Outputs all = apply_all(Prim::sample_image_grad, attrs, s.in(0), s.in(1), s.in(2), s.g);
    return {all[2], all[0], all[1]};
  });
}

Tensor push_samples(Push& s) { return gathered_again(s).push_forward(s.t)[0]; }

}  // namespace

Tensor sampled_by_gathers(SampleAttrs attrs, const Tensor& images, const Tensor& across,
                          const Tensor& down) {
  const int64_t height = images.size(2), width = images.size(3);
  const Tensor planes = flatten(images, 2), x = unsqueeze(across, 1), y = unsqueeze(down, 1);
  const auto read = [&](const Pixels& rows, const Pixels& columns) {
    const Tensor index = broadcast_to("grid_sample", rows.index * width + columns.index,
                                      {images.size(0), images.size(1), across.size(1)});
    return where(rows.is_inside & columns.is_inside, pick("grid_sample", planes, 2, index), 0);
  };
  if (attrs.is_nearest) {
    // The rounded places have no gradient, but they hand on a NaN.
    const Tensor row = round(y), column = round(x), both = row + column;
    return where(isnan(both), both, read({row, height}, {column, width}));
  }
  const Tensor top = floor(y.detach()), left = floor(x.detach());
  const Pixels first(left, width), second(left + 1, width);
  const auto blend = [](const Tensor& a, const Tensor& b, const Tensor& share) {
    return (1 - share) * a + share * b;
  };
  const auto read_row = [&](const Pixels& rows) {
    return blend(read(rows, first), read(rows, second), x - left);
  };
  return blend(read_row({top, height}), read_row({top + 1, height}), y - top);
}

constexpr unsigned sampled_inputs = in0 | in1 | in2;
constexpr Rule sample_image_rule{{sampled_inputs, sampled_inputs, sampled_inputs},
                                 pull_samples,
                                 push_samples,
                                 batching::merged_into_first_axis};
constexpr Rule sample_image_grad_rule = without_derivative(batching::merged_into_first_axis);

}  // namespace reel::detail
