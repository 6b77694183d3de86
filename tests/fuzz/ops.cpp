// A sequence of public ops. Each may refuse, with an Error. None may change a tensor that exists,
// leave memory behind, or give other bits when the sequence runs again.
#include <array>
#include <random>
#include <sstream>

#include "arguments.h"

namespace reel::fuzz {
namespace {

using namespace nn;

template <class T>
T one_of(Arguments& a, std::initializer_list<T> choices) {
  return choices.begin()[a.byte() % choices.size()];
}

Tensor unary(Arguments& a, const Tensor& x) {
  return one_of<Tensor (*)(const Tensor&)>(
      a, {neg, abs, sign, floor, ceil, round, square, reciprocal, sqrt, rsqrt, exp, expm1, log, log1p,
          sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, sigmoid, erf, isnan, isinf,
          isfinite, logical_not, relu, silu, contiguous, nonzero, zeros_like, rand_like, operator~})(x);
}

Tensor binary(Arguments& a) {
  return one_of<Tensor (*)(Operand, Operand)>(
      a, {add,        sub,         mul,        div,         pow,       floor_divide,
          remainder,  maximum,     minimum,    atan2,       logaddexp, logical_and,
          logical_or, bitwise_and, bitwise_or, bitwise_xor, eq,        ne,
          lt,         le,          gt,         ge})(a.operand(), a.operand());
}

Tensor reduction(Arguments& a, const Tensor& x) {
  return one_of<Tensor (*)(const Tensor&, const Axes&, ReduceOptions)>(
      a, {sum, mean, prod, amax, amin, any, all, logsumexp})(x, a.axes(), {a.flag()});
}

Tensor updated(Arguments& a, Tensor x) {
  const int kind = a.byte() % 4;
  if (kind < 2) x.set(a.subscripts(), a.operand());
  if (kind == 2) x += a.operand();
  if (kind == 3) x /= a.operand();
  return x;
}

Tensor assigned(Arguments& a, const Tensor& x) {
  const Variable cell(x, a.flag());
  a.keep(cell.value());
  if (a.flag()) cell.assign(a.like(x));
  if (a.flag()) cell.set_grad(a.like(x));
  return cell *= a.operand();
}

Tensor read(Arguments& a, const Tensor& x) {
  a.transcript += (std::ostringstream() << x).str();
  if (a.flag()) return tensor(x.to_vector<int>(), a.shape());
  return a.flag() ? scalar(x.item<uint8_t>()) : scalar(x.item<float>(), a.dtype());
}

Tensors gradients(Arguments& a, const Tensor& x) {
  const int depth = a.byte() % 3;
  const Tensors first = grad(sum(x), a.taped(), {a.flag(), depth > 0});
  return depth < 2 || first.empty() ? first : grad(sum(square(first[0])), a.taped());
}

/// A square matrix that most likely has a Cholesky factor.
Tensor square_matrix(Arguments& a, const Tensor& b) {
  const Tensor root = a.shaped({b.size(-2), b.size(-2)}, b.dtype());
  return a.flag() ? root : matmul(root, transpose(root));
}

Tensor convolution(Arguments& a, int spatial) {
  const Tensor x = a.of_rank(spatial + 1 + a.byte() % 2);
  const int groups = a.flag() ? 1 : a.axis();
  Shape sizes{a.integer(), x.size(-1 - spatial) / std::max(groups, 1)};
  while (std::ssize(sizes) < 2 + spatial) sizes.push_back(a.integer());
  const auto convolve = std::array{conv1d, conv2d, conv3d}[spatial - 1];
  return convolve(x, a.shaped(sizes, x.dtype()), a.maybe(sizes[0], x.dtype()),
                  {a.window(1), a.window(0), a.window(1), groups});
}

Tensor transposed_convolution(Arguments& a) {
  const Tensor x = a.of_rank(3 + a.byte() % 2);
  const Shape sizes{x.size(-3), a.integer(), a.integer(), a.integer()};
  return conv_transpose2d(
      x, a.shaped(sizes, x.dtype()), a.maybe(sizes[1], x.dtype()),
      {a.window(1), a.window(0), a.window(0), a.flag() ? 1 : a.axis(), a.window(1)});
}

Tensor batch_normalized(Arguments& a, const Tensor& x) {
  const auto part = [&] { return a.maybe(x.size(1), x.dtype()); };
  const auto running = [&] {
    const Tensor start = part();
    return start.defined() ? std::optional(Variable(start, false)) : std::nullopt;
  };
  return batch_norm(x, running(), running(), part(), part(), {a.flag(), a.real(), a.real()});
}

Tensor class_loss(Arguments& a, const Tensor& x) {
  const int axis = x.ndim() > 1 ? 1 : 0;
  Shape rest;
  for (int each = 0; each < x.ndim(); ++each) {
    if (each != axis) rest.push_back(x.size(each));
  }
  const Tensor target = a.flag() ? a.like(x) : a.shaped(rest, i64);
  const Tensor weight = a.maybe(x.size(axis), x.dtype());
  if (a.flag()) return nll_loss(x, target, {weight, a.integer(), a.reduction()});
  return cross_entropy(x, target, {weight, a.integer(), a.reduction(), a.flag() ? a.real() : 0});
}

Tensors decomposed(Arguments& a, const Tensor& x) {
  switch (a.byte() % 4) {
    case 0:
      return {eigh(x).values, eigh(x).vectors};
    case 1:
      return {svd(x).u, svd(x).s, svd(x).vh};
    case 2:
      return {qr(x).q, qr(x).r};
    default:
      return {slogdet(x).sign, slogdet(x).logabsdet};
  }
}

Tensor with_part_set(Arguments& a, const Tensor& x) {
  const Variable cell(x, false);
  cell.set(a.subscripts(), a.operand());
  return cell;
}

Tensors transformed(Arguments& a, const Tensor& x) {
  const auto parts = [](const Complex& y) { return Tensors{y.real, y.imag}; };
  const auto framing = [&](int64_t n) {
    return StftOptions{a.integer(), a.maybe(n, x.dtype()), a.flag()};
  };
  const int64_t n = a.integer();
  switch (a.byte() % 5) {
    case 0:
      return parts((a.flag() ? fft : ifft)({x, a.like(x)}, a.axes()));
    case 1:
      return parts(rfft(x, a.axes()));
    case 2:
      return {irfft({x, a.like(x)}, n, a.axes())};
    case 3:
      return parts(stft(x, n, framing(n)));
    default:
      return {istft({x, a.like(x)}, n, framing(n))};
  }
}

Tensor resampled(Arguments& a, const Tensor& x) {
  return grid_sample(x, a.shaped({x.size(0), a.integer(), a.integer(), 2}, x.dtype()),
                     {a.flag() ? Interpolation::bilinear : Interpolation::nearest,
                      static_cast<GridPadding>(a.byte() % 3), a.flag()});
}

Tensor spelling_loss(Arguments& a, const Tensor& x) {
  return ctc_loss(x, a.shaped({x.size(1), a.integer()}, i64), a.shaped(x.size(1), i64),
                  a.shaped(x.size(1), i64), {a.integer(), a.reduction(), a.flag()});
}

// `OP` draws a tensor `x` first, and `MAKE` does not. Clang evaluates arguments from left to right.
#define MAKE(...) [](Arguments& a) { a.keep(__VA_ARGS__); }
#define OP(...)                  \
  [](Arguments& a) {             \
    const Tensor x = a.tensor(); \
    a.keep(__VA_ARGS__);         \
  }

// An input names an op by its place. New ones go at the end, so that kept inputs keep their
// meaning.
constexpr void (*table[])(Arguments&) = {
    MAKE(unary(a, a.tensor())),
    MAKE(binary(a)),
    OP(reduction(a, x)),
    OP(gradients(a, x)),
    MAKE(updated(a, a.tensor())),
    OP(assigned(a, x)),
    OP(read(a, x)),
    OP(x.to(a.dtype())),
    OP(x.index(a.subscripts())),
    OP(where(a.shaped(x.shape(), boolean), x, a.operand())),
    OP(a.flag() ? clamp(x, a.operand(), a.operand()) : clamp(x, {}, a.operand())),
    OP(masked_fill(x, a.shaped(x.shape(), boolean), a.operand())),
    OP(scalar(a.flag() ? equal(x, a.like(x)) : allclose(x, a.like(x), a.real(), a.real()))),

    MAKE(a.flag() ? full(a.shape(), a.real(), a.dtype()) : full(a.shape(), a.integer(), a.dtype())),
    MAKE(arange(a.integer(), a.integer(), a.integer(), a.dtype())),
    MAKE(arange(a.real(), a.real(), a.real(), a.dtype())),
    MAKE(linspace(a.real(), a.real(), a.integer(), a.dtype())),
    MAKE(eye(a.integer(), a.dtype())),
    MAKE((a.flag() ? rand : randn)(a.shape(), a.dtype(), cpu)),
    MAKE(randint(a.integer(), a.integer(), a.shape(), a.dtype())),
    MAKE(randperm(a.integer())),
    OP(multinomial(x, a.integer(), a.flag())),
    MAKE((set_rng_state(a.shaped(2, i64)), rand(a.shape()))),

    OP(reshape(x, a.shape())),
    OP(flatten(x, a.axis(), a.axis())),
    OP(squeeze(x, a.axes())),
    OP(unsqueeze(x, a.axis())),
    OP(transpose(x, a.axis(), a.axis())),
    OP(permute(x, a.order())),
    OP(flip(x, a.axes())),
    OP(expand(x, a.shape())),
    OP(narrow(x, a.axis(), a.integer(), a.integer())),
    OP(select(x, a.axis(), a.integer())),
    OP(diagonal(x, a.integer(), a.axis(), a.axis())),
    OP(split(x, a.integer(), a.axis())),
    OP(split(x, a.integers(), a.axis())),
    OP(cat({x, a.like(x), a.like(x)}, a.axis())),
    OP(stack({x, a.like(x)}, a.axis())),
    OP(repeat(x, a.shape())),
    OP(pad(x, a.integers(), a.real())),
    OP((a.flag() ? tril : triu)(x, a.integer())),
    OP(diag(x, a.integer())),

    OP(gather(x, a.axis(), a.shaped(x.shape(), i64))),
    OP(scatter_add(x, a.axis(), a.shaped(x.shape(), i32), a.like(x))),
    OP(index_select(x, a.axis(), a.shaped(a.integer(), i64))),
    OP(masked_select(x, a.shaped(x.shape(), boolean))),
    MAKE(one_hot(a.shaped(a.shape(), i64), a.integer())),
    OP(sort(x, a.axis(), {a.flag()})),
    OP(topk(x, a.integer(), a.axis(), {a.flag()})),

    OP(vector_norm(x, a.real(), a.axes(), {a.flag()})),
    OP((a.flag() ? var : stddev)(x, a.axes(), {a.real(), a.flag()})),
    OP((a.flag() ? argmax : argmin)(x, a.flag() ? std::optional(a.axis()) : std::nullopt,
                                    {a.flag()})),
    OP(a.flag() ? max(x, a.axis(), {a.flag()}) : min(x, a.axis(), {a.flag()})),
    OP(one_of(a, {cumsum, softmax, log_softmax})(x, a.axis())),

    OP(matmul(x, a.shaped({x.size(-1), a.integer()}, x.dtype()))),
    OP(one_of(a, {matmul, dot, outer})(x, a.like(x))),
    OP(a.flag() ? einsum(a.equation(), x) : einsum(a.equation(), x, a.like(x))),
    OP(einsum(a.equation(), x, a.like(x), a.like(x))),
    OP(solve(square_matrix(a, x), a.flag() ? x : select(x, -1, 0))),
    OP(cholesky(a.flag() ? x : square_matrix(a, x), {a.flag()})),
    OP(solve_triangular(square_matrix(a, x), x, {a.flag(), a.flag(), a.flag()})),

    OP((a.flag() ? leaky_relu : elu)(x, a.real())),
    OP(gelu(x, {a.flag() ? Approximation::tanh : Approximation::none})),
    OP(softplus(x, {a.real(), a.real()})),
    OP(dropout(x, a.real(), a.flag())),
    OP(linear(x, a.shaped({a.integer(), x.size(-1)}, x.dtype()), a.maybe(a.integer(), x.dtype()))),
    MAKE(embedding(a.shaped(a.shape(), i64), a.of_rank(2),
                   {a.flag() ? std::optional(a.integer()) : std::nullopt})),
    OP(scaled_dot_product_attention(
        x, a.like(x), a.like(x),
        {a.maybe({x.size(-2), x.size(-2)}, a.flag() ? boolean : x.dtype()), a.real(), a.flag(),
         a.flag() ? std::optional(a.real()) : std::nullopt})),
    MAKE(convolution(a, 1)),
    MAKE(convolution(a, 2)),
    MAKE(transposed_convolution(a)),
    MAKE((a.flag() ? max_pool1d : max_pool2d)(a.of_rank(2 + a.byte() % 3), a.window(1),
                                              {a.window(1), a.window(0), a.window(1), a.flag()})),
    MAKE((a.flag() ? avg_pool1d : avg_pool2d)(a.of_rank(2 + a.byte() % 3), a.window(1),
                                              {a.window(1), a.window(0), a.flag(), a.flag()})),
    MAKE(adaptive_avg_pool2d(a.of_rank(3 + a.byte() % 2), a.window(1))),
    OP(batch_normalized(a, x)),
    OP(layer_norm(x, a.flag() ? a.shape() : x.size(-1), a.maybe(x.size(-1), x.dtype()),
                  a.maybe(x.size(-1), x.dtype()), a.real())),
    OP(group_norm(x, a.integer(), a.maybe(x.size(1), x.dtype()), a.maybe(x.size(1), x.dtype()),
                  a.real())),
    OP(rms_norm(x, a.flag() ? a.shape() : x.size(-1), a.maybe(x.size(-1), x.dtype()), a.real())),

    OP((a.flag() ? mse_loss : l1_loss)(x, a.like(x), {a.reduction()})),
    OP(huber_loss(x, a.like(x), {a.reduction(), a.real()})),
    OP(class_loss(a, x)),
    OP(binary_cross_entropy(x, a.like(x), {a.maybe(x.shape(), x.dtype()), a.reduction()})),
    OP(binary_cross_entropy_with_logits(x, a.like(x),
                                        {a.maybe(x.shape(), x.dtype()), a.reduction(),
                                         a.maybe(x.shape(), x.dtype())})),
    OP(kl_div(x, a.like(x), {a.reduction(), a.flag()})),
    OP((x.backward({a.flag()}), scalar(to_dot(x).empty()))),

    OP(one_of<Tensor (*)(const Tensor&)>(a, {lgamma, digamma, erfc, erfinv, log_ndtr, acosh, atanh,
                                             log2, log10, relu6, hardswish, hardsigmoid, mish,
                                             log_sigmoid})(x)),
    MAKE(xlogy(a.operand(), a.operand())),
    OP(one_of<Tensor (*)(const Tensor&)>(a,
                                         {det, [](const Tensor& m) { return inv(m); }, matrix_exp,
                                          trace})(a.flag() ? x : square_matrix(a, x))),
    OP(decomposed(a, a.flag() ? x : square_matrix(a, x))),
    OP(a.flag() ? lstsq(x, a.like(x)) : cholesky_solve(x, square_matrix(a, x), {a.flag()})),
    OP(cross(x, a.like(x), a.axis())),
    OP((a.flag() ? cumprod : glu)(x, a.axis())),
    OP(a.flag() ? roll(x, a.integer()) : roll(x, a.integers(), a.order())),
    OP(chunk(x, a.integer() % 1000, a.axis())),
    OP(scatter(x, a.axis(), a.shaped(x.shape(), i64), a.operand())),
    OP(index_add(x, a.axis(), a.shaped(x.size(0), i64), a.like(x))),
    OP(searchsorted(x, a.like(x), {a.flag()})),
    OP(stack({x, a.operand()}, a.axis())),
    OP(pad(x, a.integers(), static_cast<PadMode>(a.byte() % 3))),
    MAKE(interpolate(a.of_rank(3 + a.byte() % 2),
                     {a.flag() ? a.window(1) : Shape(),
                      a.flag() ? std::vector{a.real()} : std::vector<double>(),
                      static_cast<Interpolation>(a.byte() % 5), a.flag()})),
    OP(normalize(x, {a.real(), a.axis(), a.real()})),
    OP(a.flag() ? prelu(x, a.shaped(a.flag() ? 1 : x.size(1), x.dtype())) : instance_norm(x)),
    MAKE(data::random_flip(data::random_crop(a.of_rank(4), a.window(1), {a.integer(), a.real()}),
                           {a.real(), a.axis()})),
    OP(with_part_set(a, x)),
    OP(transformed(a, x)),
    MAKE(convolution(a, 3)),
    MAKE(max_pool3d(a.of_rank(4 + a.byte() % 2), a.window(1),
                    {a.window(1), a.window(0), a.window(1), a.flag()})),
    MAKE(resampled(a, a.of_rank(4))),
    MAKE(spelling_loss(a, a.of_rank(3))),
    OP(a.flag() ? polar(x) : matrix_function(square_matrix(a, x), [](auto v) { return exp(v); })),
};
constexpr size_t places = 128;  // those that no op has take the gradients of the last result
static_assert(std::size(table) <= places);

std::string transcript_of(std::string_view input) {
  manual_seed(0);
  Arguments a(input);
  for (int step = 0; step < 16 && !a.exhausted(); ++step) {
    try {
      if (const size_t place = a.byte() % places; place < std::size(table)) {
        table[place](a);
      } else if (const Tensors taped = a.taped(); !taped.empty()) {
        a.keep(gradients(a, taped.back()));
      }
    } catch (const Error& error) {
      a.transcript += error.what();
    }
  }
  a.require_unchanged();
  return a.transcript;
}

void run_ops(std::string_view input) {
  manual_seed(0);
  const int64_t before = stats().live_bytes;
  require(transcript_of(input) == transcript_of(input), "the same ops give the same bits");
  manual_seed(0);  // the generator may hold one of the tensors
  if (stats().live_bytes != before) release_cached_memory();
  require(stats().live_bytes == before, "all tensors are freed");
}

std::vector<std::string> ops_seeds() {
  std::minstd_rand draws;
  std::vector<std::string> all(8 * std::size(table));
  for (size_t k = 0; k < all.size(); ++k) {
    all[k] = static_cast<char>(k / 8);
    while (all[k].size() < 48) all[k] += static_cast<char>(draws() % (k % 2 == 0 ? 256 : 12));
  }
  return all;
}

}  // namespace

const Target ops{run_ops, ops_seeds};

}  // namespace reel::fuzz
