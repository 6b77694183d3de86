// The two ways to convolve channels-last images: directly, and by Winograd's transforms.
#pragma once

#include "cpu/kernels.h"

namespace reel::detail::host {

/// The sizes of a convolution from `in` channels to `out`, both counted within one group.
struct ConvSizes {
  ConvAttrs attrs;
  int64_t images, in, out;
  bool is_paired = false;  // the operands of its products: see `PairedSteps`

  [[nodiscard]] int64_t taps() const { return attrs.rows.kernel * attrs.columns.kernel; }
  [[nodiscard]] int64_t patch() const { return taps() * in; }
  [[nodiscard]] int64_t all_in() const { return in * attrs.groups; }
  [[nodiscard]] int64_t all_out() const { return out * attrs.groups; }
  [[nodiscard]] int64_t in_pixels() const { return attrs.rows.in * attrs.columns.in; }
  [[nodiscard]] int64_t out_pixels() const { return attrs.rows.out * attrs.columns.out; }
  [[nodiscard]] bool is_depthwise() const { return in == 1 && out == 1 && attrs.groups > 1; }
  /// Small images go through a product together, if its weights are too many for the cache.
  [[nodiscard]] int64_t together() const {
    const int64_t wanted = patch() * out > 1 << 16 ? 400 / std::max<int64_t>(out_pixels(), 1) : 1;
    return std::max<int64_t>(std::min(wanted, images), 1);
  }
  /// At stride 1, dx is the convolution of dy with the kernel turned around.
  [[nodiscard]] ConvSizes reversed() const {
    const auto back = [](const Slide& f) {
      return Slide{f.out, f.in, f.kernel, 1, (f.kernel - 1) * f.dilation - f.padding, f.dilation};
    };
    return {{back(attrs.rows), back(attrs.columns), attrs.groups}, images, out, in};
  }
  [[nodiscard]] bool has_unit_strides() const {
    return attrs.rows.stride == 1 && attrs.columns.stride == 1;
  }
  [[nodiscard]] double image_nanoseconds() const {
    return 0.03 * static_cast<double>(out_pixels() * all_out()) * static_cast<double>(patch() + 4);
  }
};

/// Of a call of `conv` or of one of its gradients.
ConvSizes sizes_of(const Launch& launch);
bool conv_gains_from_bf16(const Launch& launch, bool has_lasting_weights);

template <class T>
struct DirectConv {
  /// The bias, the epilogue and the panels may be null. Panels take the place of the weights.
  static void forward(const ConvSizes& s, const T* x, const T* weight, const T* bias, T* y,
                      const Epilogue* epilogue, const Panels* panels);
  static void input_grad(const ConvSizes& s, const T* dy, const T* weight, T* dx);
  /// Adds that of images [begin, end) to `sums`, which is [groups, taps, in, out], or [taps,
  /// groups] if the convolution is depthwise.
  static void add_weight_grad(const ConvSizes& s, const T* x, const T* dy, int64_t begin,
                              int64_t end, T* sums);
};

/// What a convolution of f32 costs, in multiplications or their worth: with tiles of that side, or
/// directly for a side of 0.
double winograd_cost(const ConvSizes& s, int side, bool has_lasting_weights);
/// The side with the least cost among those that suit the convolution.
int winograd_side(const ConvSizes& s, bool has_lasting_weights);
int64_t winograd_elements(const ConvSizes& s, const Packing& packing);
/// `taps` is [out, 3, 3, in], with any strides.
void pack_for_winograd(const Layout& taps, const Packing& packing, float* room);

/// The operands of a convolution by Winograd's transforms. Some part of it may be computed
/// directly.
struct WinogradCall {
  ConvSizes sizes;
  int side;
  const float* x;
  Layout taps;
  const Panels* panels;  // of the taps, or null
  const float* bias;     // may be null
  float* y;
  const Epilogue* epilogue;  // may be null
};
void convolve_by_winograd(const WinogradCall& call);
/// Sets `sums`, which is [3, 3, in, out]. It returns false if one is not finite, since the
/// transforms may then have spread that.
bool weight_grad_by_winograd(const ConvSizes& s, int side, const float* x, const float* dy,
                             float* sums);

}  // namespace reel::detail::host
