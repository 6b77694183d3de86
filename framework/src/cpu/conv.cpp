// Chooses how to compute a convolution and its gradients: directly, in bf16, or by Winograd's
// transforms.
#include "cpu/conv.h"

#include <reel/internal/scratch.h>

#include <algorithm>

#include "core/array.h"
#include "core/thread_pool.h"
#include "cpu/products.h"

namespace reel::detail::host {
namespace {

template <class T>
void weight_grad(const ConvSizes& s, const T* x, const T* dy, T* dw) {
  // The batch is cut by its size alone, so that the thread count changes no bit.
  const int64_t parts = std::clamp<int64_t>(s.images / std::max<int64_t>(s.together(), 4), 1, 16),
                size = s.all_out() * s.patch();
  const Scratch<T> sums(parts * size);
  const double nanoseconds =
      s.image_nanoseconds() * static_cast<double>(s.images) / static_cast<double>(parts);
  parallel_for(parts, nanoseconds, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = s.images * part / parts, last = s.images * (part + 1) / parts;
      if constexpr (sizeof(T) == 4) {
        const ConvSizes own{s.attrs, last - first, s.in, s.out};
        const int side = s.is_paired ? 0 : winograd_side(own, false);
        if (side != 0 &&
            weight_grad_by_winograd(own, side, x + first * s.in_pixels() * s.in,
                                    dy + first * s.out_pixels() * s.out, &sums[part * size]))
          continue;
      }
      std::fill_n(&sums[part * size], size, T(0));
      DirectConv<T>::add_weight_grad(s, x, dy, first, last, &sums[part * size]);
    }
  });
  const RealLoops<T>& loops = real_loops<T>(simd());
  for (int64_t part = 1; part < parts; ++part)
    loops.add_scaled(sums.data(), sums.data(), 1, &sums[part * size], size);
  const int64_t out = s.is_depthwise() ? s.attrs.groups : s.out;
  for (int64_t at = 0; at < size; at += s.patch() * out)
    loops.transpose(dw + at, s.patch(), &sums[at], out, s.patch(), out);
}

/// The weights as [out, rows, columns, in], or turned around as those of the gradient.
Layout taps_of(Layout weights, bool is_reversed) {
  for (int64_t* each : {weights.sizes, weights.strides}) {
    if (is_reversed) std::swap(each[0], each[1]);
    std::rotate(each + 1, each + 2, each + 4);
  }
  for (int axis = 1; axis <= 2 && is_reversed; ++axis) {
    weights.data = weights.as<float>() + (weights.sizes[axis] - 1) * weights.strides[axis];
    weights.strides[axis] *= -1;
  }
  classify(weights);
  return weights;
}

}  // namespace

ConvSizes sizes_of(const Launch& launch) {
  const auto& attrs = launch.attrs<ConvAttrs>();
  const Layout& weight = launch.prim == Prim::conv_weight_grad ? launch.out() : launch.in(1);
  return {attrs, launch.in(0).sizes[0], weight.sizes[1], weight.sizes[0] / attrs.groups};
}

bool conv_gains_from_bf16(const Launch& launch, bool has_lasting_weights) {
  const ConvSizes s = sizes_of(launch);
  const bool has_pairs = (launch.prim == Prim::conv              ? s.in
                          : launch.prim == Prim::conv_input_grad ? s.out
                                                                 : s.images) > 2;
  const bool is_reversed = launch.prim == Prim::conv_input_grad && s.has_unit_strides();
  constexpr double share_in_bf16 = 0.7;  // of the direct form's time, with the rounding
  return s.attrs.groups == 1 && has_pairs &&
         gains_from_bf16(s.images * s.out_pixels(), is_reversed ? s.in : s.out, s.patch()) &&
         share_in_bf16 * winograd_cost(s, 0, has_lasting_weights) <
             winograd_cost(s, winograd_side(s, has_lasting_weights), has_lasting_weights);
}

void conv(const Launch& launch) { conv(launch, nullptr, nullptr); }

void conv(const Launch& launch, const Epilogue* epilogue, const Panels* panels) {
  ConvSizes s = sizes_of(launch);
  const Layout &x = launch.in(0), &weight = launch.in(1), &y = launch.out();
  const void* const bias = launch.input_count > 2 ? launch.in(2).data : nullptr;
  if (y.dtype == f64)
    return DirectConv<double>::forward(s, x.as<double>(), weight.as<double>(),
                                       static_cast<const double*>(bias), y.as<double>(), epilogue,
                                       panels);
  const auto* const row = static_cast<const float*>(bias);
  if (panels ? panels->packing.is_paired : is_rounded(launch)) {
    const PairedSteps pixels(x.as<float>(), s.images * s.in_pixels(), s.in, 1),
        taps(weight.as<float>(), panels ? 0 : s.out * s.taps(), s.in, 1);
    s = {s.attrs, s.images, pixels.half, s.out, true};
    return DirectConv<float>::forward(s, pixels.data(), taps.data(), row, y.as<float>(), epilogue,
                                      panels);
  }
  if (const int side = panels ? panels->packing.winograd : winograd_side(s, false))
    return convolve_by_winograd(
        {s, side, x.as<float>(), taps_of(weight, false), panels, row, y.as<float>(), epilogue});
  DirectConv<float>::forward(s, x.as<float>(), weight.as<float>(), row, y.as<float>(), epilogue,
                             panels);
}

void conv_input_grad(const Launch& launch) {
  const ConvSizes s = sizes_of(launch);
  const Layout &dy = launch.in(0), &weight = launch.in(1), &dx = launch.out();
  if (dx.dtype == f64)
    return DirectConv<double>::input_grad(s, dy.as<double>(), weight.as<double>(), dx.as<double>());
  if (is_rounded(launch)) {
    const PairedSteps pixels(dy.as<float>(), s.images * s.out_pixels(), s.out, 1),
        taps(weight.as<float>(), 1, s.out, s.patch());
    return DirectConv<float>::input_grad({s.attrs, s.images, s.in, pixels.half, true},
                                         pixels.data(), taps.data(), dx.as<float>());
  }
  if (const int side = s.has_unit_strides() ? winograd_side(s.reversed(), false) : 0)
    return convolve_by_winograd({s.reversed(), side, dy.as<float>(), taps_of(weight, true), nullptr,
                                 nullptr, dx.as<float>(), nullptr});
  DirectConv<float>::input_grad(s, dy.as<float>(), weight.as<float>(), dx.as<float>());
}

void conv_weight_grad(const Launch& launch) {
  const ConvSizes s = sizes_of(launch);
  const Layout &x = launch.in(0), &dy = launch.in(1), &dw = launch.out();
  if (dw.dtype == f64) return weight_grad(s, x.as<double>(), dy.as<double>(), dw.as<double>());
  if (!is_rounded(launch)) return weight_grad(s, x.as<float>(), dy.as<float>(), dw.as<float>());
  const PairedSteps images(x.as<float>(), 1, s.images, s.in_pixels() * s.in),
      terms(dy.as<float>(), 1, s.images, s.out_pixels() * s.out);
  weight_grad({s.attrs, images.half, s.in, s.out, true}, images.data(), terms.data(),
              dw.as<float>());
}

}  // namespace reel::detail::host
