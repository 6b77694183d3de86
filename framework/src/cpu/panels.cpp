// Packs weights for the products that read them many times.
#include <cstring>

#include "core/array.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"
#include "kernels/matrices.h"

namespace reel::detail::host {

std::optional<Layout> packable_weights(const Launch& launch) {
  constexpr int64_t least_elements = 8192;
  Layout weights = launch.in(1);
  if (weights.numel < least_elements) return {};
  if (launch.prim == Prim::conv) {
    if (launch.attrs<ConvAttrs>().groups != 1) return {};
    for (int64_t* each : {weights.sizes, weights.strides})
      std::rotate(each + 1, each + 2, each + 4);
  } else {
    const Matrices s(launch);
    if (weights.rank != 2 || s.m == 1 || 2 * s.n <= panel_width(weights.dtype)) return {};
    weights.sizes[0] = s.n;
    weights.sizes[1] = s.k;
    weights.strides[0] = s.b_column;
    weights.strides[1] = s.b_step;
  }
  classify(weights);
  return weights;
}

int64_t panel_width(DType dtype) {
  return simd().panel_bytes / static_cast<int64_t>(size_of(dtype));
}

void pack_panels(const Layout& weights, void* room) {
  const int64_t columns = weights.sizes[0], depth = weights.numel / columns,
                width = panel_width(weights.dtype);
  const auto size = static_cast<int64_t>(size_of(weights.dtype));
  Layout from = weights, to = weights;
  to.strides[0] = 1;
  for (int64_t axis = to.rank - 1, stride = width; axis > 0; stride *= to.sizes[axis--])
    to.strides[axis] = stride;
  for (int64_t column = 0; column < columns; column += width) {
    from.data = weights.as<char>() + column * weights.strides[0] * size;
    to.data = static_cast<char*>(room) + column * depth * size;
    from.sizes[0] = to.sizes[0] = std::min(width, columns - column);
    if (to.sizes[0] < width) std::memset(to.data, 0, static_cast<size_t>(width * depth * size));
    classify(from);
    classify(to);
    convert({Prim::convert, 1, nullptr, {&from}, {&to}});
  }
}

}  // namespace reel::detail::host
