// Packs weights for the products that read them many times.
#include <reel/internal/scratch.h>

#include <cstring>

#include "core/array.h"
#include "cpu/conv.h"
#include "cpu/products.h"
#include "kernels/matrices.h"

namespace reel::detail::host {
namespace {

/// The call's weights with the result's columns as their first axis, and the steps of the sums
/// along the others.
Layout by_columns(const Launch& launch) {
  Layout weights = launch.in(1);
  if (launch.prim == Prim::conv) {
    for (int64_t* each : {weights.sizes, weights.strides})
      std::rotate(each + 1, each + 2, each + 4);
  } else if (!launch.attrs<MatmulAttrs>().transpose_b) {
    for (int64_t* each : {weights.sizes, weights.strides}) std::swap(each[0], each[1]);
  }
  classify(weights);
  return weights;
}

/// Row-major, and with half of the last axis where that is paired.
Layout as_packed(Layout weights, bool is_paired) {
  if (is_paired) weights.sizes[weights.rank - 1] = ceil_div(row_length(weights), 2);
  for (int64_t axis = weights.rank - 1, stride = 1; axis >= 0; stride *= weights.sizes[axis--])
    weights.strides[axis] = stride;
  classify(weights);
  return weights;
}

}  // namespace

int64_t lanes_of(DType dtype) {
  return std::max<int64_t>(simd().vector_bytes / static_cast<int64_t>(size_of(dtype)), 1);
}

int64_t tile_panel_width(int64_t columns, DType dtype) {
  const int64_t lanes = lanes_of(dtype);
  return std::min<int64_t>(simd().panel_vectors, ceil_div(columns, lanes)) * lanes;
}

int64_t row_panel_width(DType dtype) { return row_panel_vectors * lanes_of(dtype); }

void pack_panels(const Layout& weights, int64_t width, void* room) {
  const int64_t columns = weights.sizes[0], depth = weights.numel / columns;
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

Packing packing_for(const Launch& launch) {
  const DType dtype = launch.in(1).dtype;
  const bool is_paired = is_rounded(launch);
  if (launch.prim == Prim::conv) {
    const ConvSizes s = sizes_of(launch);
    return {tile_panel_width(s.out, dtype), is_paired,
            is_paired || dtype != f32 ? 0 : winograd_side(s, true)};
  }
  const Matrices s(launch);
  return {s.m == 1 ? row_panel_width(dtype) : tile_panel_width(s.n, dtype), is_paired};
}

bool is_worth_packing(const Launch& launch) {
  constexpr int64_t least_elements = 8192;
  const Layout& weights = launch.in(1);
  const Packing packing = packing_for(launch);
  if (weights.numel < least_elements) return packing.winograd != 0;
  if (launch.prim == Prim::conv) return launch.attrs<ConvAttrs>().groups == 1;
  // One row is bound by reading, so it can afford little padding.
  const Matrices s(launch);
  return weights.rank == 2 &&
         (s.m == 1 ? 4 * s.n >= 3 * ceil_div(s.n, packing.width) * packing.width
                   : 2 * s.n > tile_panel_width(INT32_MAX, weights.dtype));
}

int64_t packed_elements(const Launch& launch, const Packing& packing) {
  const Layout weights = as_packed(by_columns(launch), packing.is_paired);
  const int64_t columns = weights.sizes[0];
  if (packing.winograd != 0) return winograd_elements(sizes_of(launch), packing);
  return ceil_div(columns, packing.width) * packing.width * (weights.numel / columns);
}

void pack_weights(const Launch& launch, const Packing& packing, void* room) {
  const Layout weights = by_columns(launch);
  if (packing.winograd != 0) return pack_for_winograd(weights, packing, static_cast<float*>(room));
  if (!packing.is_paired) return pack_panels(weights, packing.width, room);
  Layout in_order = as_packed(weights, false), paired = as_packed(weights, true);
  const Scratch<float> copy(weights.numel);
  in_order.data = copy.data();
  convert({Prim::convert, 1, nullptr, {&weights}, {&in_order}});
  const int64_t steps = row_length(weights);
  const PairedSteps pairs(copy.data(), weights.numel / steps, steps, 1);
  paired.data = const_cast<float*>(pairs.data());
  pack_panels(paired, packing.width, room);
}

}  // namespace reel::detail::host
