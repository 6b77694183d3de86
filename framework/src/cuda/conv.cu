// The plain convolution that serves where cuDNN does not.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

/// A row-major batch of images.
struct Images {
  int64_t channels, height, width;

  struct Point {
    int64_t n, c, h, w;
  };

  [[nodiscard]] __device__ Point point(int64_t i) const {
    const int64_t row = i / width, plane = row / height;
    return {plane / channels, plane % channels, row % height, i % width};
  }
  [[nodiscard]] __device__ int64_t offset(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return ((n * channels + c) * height + h) * width + w;
  }
};

/// Each of the three primitives sums products of two among x, the weight and y, for one element
/// of the third.
template <Prim P, class T>
struct PlainConv {
  const T* first;
  const T* second;
  const T* bias;
  T* out;
  ConvAttrs attrs;
  Images x, weight, y;
  int64_t batch;

  static __device__ int64_t tap(const Slide& s, int64_t o, int64_t k) {
    const int64_t i = o * s.stride - s.padding + k * s.dilation;
    return i >= 0 && i < s.in ? i : -1;
  }

  /// The output that reads input i through tap k, or -1.
  static __device__ int64_t reader(const Slide& s, int64_t i, int64_t k) {
    const int64_t shifted = i + s.padding - k * s.dilation;
    return shifted >= 0 && shifted % s.stride == 0 && shifted / s.stride < s.out
               ? shifted / s.stride
               : -1;
  }

  __device__ void operator()(int64_t i) const {
    const int64_t ins = weight.channels, outs = y.channels / attrs.groups;  // in a group
    const Images::Point p = (P == Prim::conv              ? y
                             : P == Prim::conv_input_grad ? x
                                                          : weight)
                                .point(i);
    const Images& window = P == Prim::conv_weight_grad ? y : weight;
    const int64_t depth = P == Prim::conv ? ins : P == Prim::conv_input_grad ? outs : batch;
    double total = bias ? bias[p.c] : 0;
    for (int64_t d = 0; d < depth; ++d) {
      for (int64_t j = 0; j < window.height * window.width; ++j) {
        const int64_t r = j / window.width, s = j % window.width;
        if constexpr (P == Prim::conv) {
          const int64_t h = tap(attrs.rows, p.h, r), w = tap(attrs.columns, p.w, s);
          if (h < 0 || w < 0) continue;
          total += first[x.offset(p.n, p.c / outs * ins + d, h, w)] *
                   second[weight.offset(p.c, d, r, s)];
        } else if constexpr (P == Prim::conv_input_grad) {
          const int64_t h = reader(attrs.rows, p.h, r), w = reader(attrs.columns, p.w, s),
                        c = p.c / ins * outs + d;
          if (h < 0 || w < 0) continue;
          total += first[y.offset(p.n, c, h, w)] * second[weight.offset(c, p.c % ins, r, s)];
        } else {
          const int64_t h = tap(attrs.rows, r, p.h), w = tap(attrs.columns, s, p.w);
          if (h < 0 || w < 0) continue;
          total +=
              first[x.offset(d, p.n / outs * ins + p.c, h, w)] * second[y.offset(d, p.n, r, s)];
        }
      }
    }
    out[i] = static_cast<T>(total);
  }
};

template <Prim P>
void convolve(const Launch& launch) {
  if (convolve_by_cudnn(launch)) return;
  ++current->counts.plain_convolutions;
  const auto [x, weight, y] = conv_operands(launch);
  const auto images = [](const Layout& t) { return Images{t.sizes[1], t.sizes[2], t.sizes[3]}; };
  with_real(x.dtype, [&]<class T>(T) {
    const T* bias = launch.input_count > 2 ? launch.in(2).as<T>() : nullptr;
    each_index(launch.out().numel,
               PlainConv<P, T>{launch.in(0).as<T>(), launch.in(1).as<T>(), bias,
                               launch.out().as<T>(), launch.attrs<ConvAttrs>(), images(x),
                               images(weight), images(y), x.sizes[0]});
  });
}

}  // namespace

void conv(const Launch& launch) { convolve<Prim::conv>(launch); }
void conv_input_grad(const Launch& launch) { convolve<Prim::conv_input_grad>(launch); }
void conv_weight_grad(const Launch& launch) { convolve<Prim::conv_weight_grad>(launch); }

}  // namespace reel::detail::cuda
