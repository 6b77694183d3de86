// The matrix products, layers and linear systems of a random program.
#include "maker.h"

namespace reel::property {

void Maker::add_product() {
  const int x = at_least(dice_.chance(90) ? real() : any(), 1);
  const DType type = dtype(x);
  const int64_t k = shape(x)[-1],
                n = theme_ >= 85 && k < 300 ? dice_.of({33, 64, 97, 130, 260}) : side();
  if (element_count(shape(x)) * n > 8'000'000 ||
      (!is_floating(type) && element_count(shape(x)) > 300))
    return;
  const Role role = dice_.chance(60) ? weight : computed;
  if (dice_.chance(15) && !style_.specials) return add_outer_products();
  switch (dice_.below(10)) {
    case 0:
    case 1:
      ROUNDED((x, leaf({k, n}, type, role)), (), matmul(a, b));
      break;
    case 2:
    case 3:
      ROUNDED((x, leaf({n, k}, type, role), leaf({n}, type)), (), nn::linear(a, b, c));
      break;
    case 4:
      ROUNDED((x, of_shape({k}, type)), (), matmul(a, b));
      break;
    case 5:
      if (const int y = at_least(x, 2); shape(y)[-2] < 200)
        ROUNDED((y, of_shape(shape(y), type)), (), matmul(a, transpose(b)));
      break;
    case 6:
      if (const int y = at_least(x, 2); shape(y)[-2] < 5000)
        ROUNDED((y, leaf({n, shape(y)[-2]}, type, role)), (), matmul(b, a));
      break;
    case 7:
      ROUNDED((x, of_shape({k, n}, type), of_shape({k, n}, type)), (), matmul(a, b) + matmul(a, c));
      break;
    case 8:
      ROUNDED((x, of_shape({n}, type)), (), einsum("...i,j->...ij", a, b));
      break;
    default:
      ROUNDED((x, of_shape({k, n}, type), of_shape({n}, type)), (),
              einsum("...i,ij,j->j...", a, b, c));
  }
}

// These are like the gradients of a linear layer for each sample, which `compile` never writes out.
// It takes their sums from the factors, so with infinities it may give inf where eager has NaN.
void Maker::add_outer_products() {
  const int u = ranked(real(), 2);
  const int64_t batch = shape(u)[0];
  if (element_count(shape(u)) > 5000) return;
  const int m = ROUNDED((u, of_shape({batch, side()}, dtype(u))), (),
                        matmul(unsqueeze(a, 2), unsqueeze(b, 1)));
  const bool keep = dice_.chance(50);
  switch (dice_.below(7)) {
    case 0:
      ROUNDED((m), (keep), sum(square(a), {1, 2}, {keep}));
      break;
    case 1:
      ROUNDED((m), (keep), keep ? mean(a * a) : sum(a * a));
      break;
    case 2:
      ROUNDED((m), (keep), vector_norm(a, 2, {1, 2}, {keep}));
      break;
    case 3:
      ROUNDED((m), (keep), keep ? mean(a, 0) : sum(a, 0));
      break;
    case 4:
      ROUNDED((m, beside({batch, 1, 1}, dtype(m))), (keep), sum(a * b, 0, {keep}));
      break;
    case 5:
      ROUNDED((m, beside(m)), (), sum(b * a, 0));
      break;
    default:
      ROUNDED((m, beside({batch, 1, 1}, dtype(m))), (), sum(a / (1 + b * b), 0));
  }
}

void Maker::add_layer() {
  int x = real();
  const DType type = dtype(x);
  const int kind = dice_.below(style_.is_smooth ? 10 : 15);
  x = kind < 3 || kind == 10 || kind == 11 ? ranked(x, 4) : at_least(x, 2);
  const int64_t channels = shape(x)[1], width = shape(x)[-1], batch = shape(x)[0];
  const int groups = dice_.chance(25) && channels < 64       ? static_cast<int>(channels)
                     : channels % 2 == 0 && dice_.chance(30) ? 2
                                                             : 1;
  const int64_t out = groups * (groups > 2     ? dice_.from(1, 2)
                                : theme_ >= 85 ? dice_.of({17, 32, 40})
                                               : dice_.of({1, 3, 4, 9}));
  const int64_t stride = dice_.of({1, 1, 2}), padding = dice_.below(2),
                dilation = dice_.of({1, 1, 2}), kh = dice_.of({1, 2, 3, 3}),
                kw = dice_.of({1, 3, 3});
  const bool flag = dice_.chance(50);
  if (element_count(shape(x)) > 40'000) return;
  switch (kind) {
    case 0:
    case 1:
      ROUNDED(
          (x, leaf({out, channels / std::max(groups, 1), kh, kw}, type, flag ? weight : computed),
           leaf({out}, type)),
          (stride, padding, dilation, groups),
          nn::conv2d(a, b, c, {stride, padding, dilation, groups}));
      break;
    case 2:
      flag ? ROUNDED((x, leaf({channels, 2, kh, kw}, type)), (stride, padding, groups),
                     nn::conv_transpose2d(a, b, {}, {stride, padding, 0, groups}))
           : ROUNDED((x), (kh, stride, padding),
                     nn::avg_pool2d(a, kh, {stride, padding, dilation == 2, kw == 3}));
      break;
    case 3:
      ROUNDED((x, of_shape({width}, type), of_shape({width}, type)), (width),
              nn::layer_norm(a, {width}, b, c, 0.125));
      break;
    case 4:
      ROUNDED((x, of_shape({width}, type)), (width), nn::rms_norm(a, {width}, b, 0.125));
      break;
    case 5:
      ROUNDED((x, of_shape({channels}, type), of_shape({channels}, type)), (groups),
              nn::group_norm(a, groups, b, c, 0.125));
      break;
    case 6:
      ROUNDED((x, of_shape({channels}, type)), (),
              nn::batch_norm(a, {}, {}, b, {}, {true, 0.1, 0.125}));
      break;
    case 7:
      if (shape(x)[-2] < 100)
        ROUNDED((x, of_shape(shape(x), type), of_shape(shape(x), type)), (flag),
                nn::scaled_dot_product_attention(tanh(a), tanh(b), tanh(c), {.is_causal = flag}));
      break;
    case 8:
      if (rank(x) == 2)
        ROUNDED((x, index({batch}, width)), (flag),
                nn::cross_entropy(a, b,
                                  {.reduction = flag ? nn::Reduction::none : nn::Reduction::mean}));
      break;
    case 9:
      if (rank(x) == 3)
        ROUNDED((x, leaf({out, channels, kw}, type)), (stride, padding),
                nn::conv1d(a, b, {}, {stride, padding}));
      break;
    case 10:
      EXACT((x), (kh, stride, padding, dilation, flag),
            nn::max_pool2d(a, kh, {stride, padding, dilation, flag}));
      break;
    case 11:
      flag ? ROUNDED((x), (kh, kw), nn::adaptive_avg_pool2d(a, {kh, kw}))
           : ROUNDED((x), (kh, kw, dilation),
                     nn::interpolate(a, {.size = {kh + 2, 2 * kw},
                                         .mode = nn::Interpolation(kh == 2 ? 0 : 2 + dilation)}));
      break;
    case 12:
      ROUNDED((x, of_shape(shape(x), type)), (flag),
              flag ? nn::huber_loss(a, b) : nn::mse_loss(a, b));
      break;
    case 13:
      ROUNDED((x, of_shape(shape(x), type)), (),
              nn::binary_cross_entropy_with_logits(a, sigmoid(b)));
      break;
    default:
      if (shape(x)[-2] < 100)
        ROUNDED((x, of_shape(shape(x), type), leaf({shape(x)[-2], shape(x)[-2]}, boolean)), (),
                nn::scaled_dot_product_attention(tanh(a), tanh(b), tanh(b), {.attn_mask = c}));
  }
}

void Maker::add_system() {
  if (style_.is_portable || style_.specials) return;
  const int x = at_least(real(), 2);
  const int64_t n = shape(x)[-2];
  if (n > 9 || element_count(shape(x)) > 2000) return;
  const int m =
      ROUNDED((x), (n), matmul(tanh(a), transpose(tanh(a))) + diag(1 + 2 * arange(n, a.dtype())));
  switch (dice_.below(7)) {
    case 0:
      ROUNDED((m, x), (), solve(a, b));
      break;
    case 1:
      ROUNDED((m), (), cholesky(a));
      break;
    case 2:
      ROUNDED((m), (), slogdet(a).logabsdet);
      break;
    case 3:
      ROUNDED((m), (), eigh(a).values);
      break;
    case 4:
      ROUNDED((m, x), (), solve_triangular(a, b));
      break;
    case 5:
      ROUNDED((m), (), qr(a).r);
      break;
    default:
      ROUNDED((m), (), inv(a));
  }
}

}  // namespace reel::property
