// Ops that work element by element. Operands broadcast as in NumPy and their dtypes promote as in
// PyTorch. Functions with real results, such as `exp`, turn integers and bools into f32. Arithmetic
// on u8 gives i32, as in C++.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <optional>

REEL_API_BEGIN

namespace reel {

/// -x.
[[nodiscard]] Tensor neg(const Tensor& x);
/// |x|. Its gradient at 0 is 0.
[[nodiscard]] Tensor abs(const Tensor& x);
/// -1, 0 or 1; NaN stays NaN.
[[nodiscard]] Tensor sign(const Tensor& x);
/// Rounded down.
[[nodiscard]] Tensor floor(const Tensor& x);
/// Rounded up.
[[nodiscard]] Tensor ceil(const Tensor& x);
/// Rounded to the nearest integer; halves go to the even one.
[[nodiscard]] Tensor round(const Tensor& x);
/// x * x.
[[nodiscard]] Tensor square(const Tensor& x);
/// 1 / x.
[[nodiscard]] Tensor reciprocal(const Tensor& x);
/// The square root.
[[nodiscard]] Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x).
[[nodiscard]] Tensor rsqrt(const Tensor& x);
/// e to the power x.
[[nodiscard]] Tensor exp(const Tensor& x);
/// exp(x) - 1, precise near 0.
[[nodiscard]] Tensor expm1(const Tensor& x);
/// The natural logarithm.
[[nodiscard]] Tensor log(const Tensor& x);
/// The logarithm to base 2.
[[nodiscard]] Tensor log2(const Tensor& x);
/// The logarithm to base 10.
[[nodiscard]] Tensor log10(const Tensor& x);
/// log(1 + x), precise near 0.
[[nodiscard]] Tensor log1p(const Tensor& x);
/// The sine of radians.
[[nodiscard]] Tensor sin(const Tensor& x);
/// The cosine of radians.
[[nodiscard]] Tensor cos(const Tensor& x);
/// The tangent of radians.
[[nodiscard]] Tensor tan(const Tensor& x);
/// The inverse sine.
[[nodiscard]] Tensor asin(const Tensor& x);
/// The inverse cosine.
[[nodiscard]] Tensor acos(const Tensor& x);
/// The inverse tangent.
[[nodiscard]] Tensor atan(const Tensor& x);
/// The hyperbolic sine.
[[nodiscard]] Tensor sinh(const Tensor& x);
/// The hyperbolic cosine.
[[nodiscard]] Tensor cosh(const Tensor& x);
/// The hyperbolic tangent.
[[nodiscard]] Tensor tanh(const Tensor& x);
/// The inverse hyperbolic sine.
[[nodiscard]] Tensor asinh(const Tensor& x);
/// The inverse hyperbolic cosine.
[[nodiscard]] Tensor acosh(const Tensor& x);
/// The inverse hyperbolic tangent.
[[nodiscard]] Tensor atanh(const Tensor& x);
/// 1 / (1 + exp(-x)).
[[nodiscard]] Tensor sigmoid(const Tensor& x);
/// The error function.
[[nodiscard]] Tensor erf(const Tensor& x);
/// 1 - erf(x), precise where that is small.
[[nodiscard]] Tensor erfc(const Tensor& x);
/// The inverse of `erf`.
[[nodiscard]] Tensor erfinv(const Tensor& x);
/// The logarithm of the standard normal distribution function, precise in both tails.
[[nodiscard]] Tensor log_ndtr(const Tensor& x);
/// The logarithm of the size of the gamma function.
[[nodiscard]] Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
[[nodiscard]] Tensor digamma(const Tensor& x);
/// True where x is NaN.
[[nodiscard]] Tensor isnan(const Tensor& x);
/// True where x is an infinity of either sign.
[[nodiscard]] Tensor isinf(const Tensor& x);
/// True where x is neither NaN nor an infinity.
[[nodiscard]] Tensor isfinite(const Tensor& x);
/// True where x is 0.
[[nodiscard]] Tensor logical_not(const Tensor& x);

/// a + b.
[[nodiscard]] Tensor add(Operand a, Operand b);
/// a - b.
[[nodiscard]] Tensor sub(Operand a, Operand b);
/// a * b.
[[nodiscard]] Tensor mul(Operand a, Operand b);
/// a / b. Integers give f32.
[[nodiscard]] Tensor div(Operand a, Operand b);
/// a to the power b.
[[nodiscard]] Tensor pow(Operand a, Operand b);
/// floor(a / b), with no gradient. An integer divisor of 0 throws.
[[nodiscard]] Tensor floor_divide(Operand a, Operand b);
/// a - b * floor_divide(a, b), which has the sign of b.
[[nodiscard]] Tensor remainder(Operand a, Operand b);
/// The larger one. NaN wins, and a tie splits the gradient in halves.
[[nodiscard]] Tensor maximum(Operand a, Operand b);
/// The smaller one. NaN wins, and a tie splits the gradient in halves.
[[nodiscard]] Tensor minimum(Operand a, Operand b);
/// The angle of the point (b, a), in [-pi, pi].
[[nodiscard]] Tensor atan2(Operand a, Operand b);
/// log(exp(a) + exp(b)), without overflow.
[[nodiscard]] Tensor logaddexp(Operand a, Operand b);
/// a * log(b), which is 0 where a is 0, unless b is NaN.
[[nodiscard]] Tensor xlogy(Operand a, Operand b);
/// True where neither is 0.
[[nodiscard]] Tensor logical_and(Operand a, Operand b);
/// True where either is not 0.
[[nodiscard]] Tensor logical_or(Operand a, Operand b);
/// The bits that both have, for integers and bools. `u8` stays `u8`.
[[nodiscard]] Tensor bitwise_and(Operand a, Operand b);
/// The bits that either has, likewise.
[[nodiscard]] Tensor bitwise_or(Operand a, Operand b);
/// The bits in which they differ, likewise.
[[nodiscard]] Tensor bitwise_xor(Operand a, Operand b);
/// Each bit flipped, likewise.
[[nodiscard]] Tensor bitwise_not(const Tensor& x);
/// a == b, as bools.
[[nodiscard]] Tensor eq(Operand a, Operand b);
/// a != b, as bools.
[[nodiscard]] Tensor ne(Operand a, Operand b);
/// a < b, as bools.
[[nodiscard]] Tensor lt(Operand a, Operand b);
/// a <= b, as bools.
[[nodiscard]] Tensor le(Operand a, Operand b);
/// a > b, as bools.
[[nodiscard]] Tensor gt(Operand a, Operand b);
/// a >= b, as bools.
[[nodiscard]] Tensor ge(Operand a, Operand b);

/// `a` where the bool `condition` holds, else `b`. The branch not taken gets a gradient of exactly
/// 0, which stays 0 through elementwise ops even where their derivatives are not finite.
[[nodiscard]] Tensor where(const Tensor& condition, Operand a, Operand b);
/// x held between the bounds, of which one may be absent. At a bound the gradient goes to x.
[[nodiscard]] Tensor clamp(const Tensor& x, std::optional<Operand> min,
                           std::optional<Operand> max = {});
/// x with `value`, a number or a rank-0 tensor, where the bool `mask` holds. Keeps x's dtype.
[[nodiscard]] Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

/// Whether both have the same shape and equal elements. Reads the answer on the host.
[[nodiscard]] bool equal(const Tensor& a, const Tensor& b);
/// Whether |a - b| <= atol + rtol * |b| everywhere, after broadcasting. NaN is close to nothing.
[[nodiscard]] bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5,
                            double atol = 1e-8);

/// As `neg`.
[[nodiscard]] Tensor operator-(const Tensor& x);
/// As `add`.
[[nodiscard]] Tensor operator+(Operand a, Operand b);
/// As `sub`.
[[nodiscard]] Tensor operator-(Operand a, Operand b);
/// As `mul`.
[[nodiscard]] Tensor operator*(Operand a, Operand b);
/// As `div`.
[[nodiscard]] Tensor operator/(Operand a, Operand b);
/// As `eq`.
[[nodiscard]] Tensor operator==(Operand a, Operand b);
/// As `ne`.
[[nodiscard]] Tensor operator!=(Operand a, Operand b);
/// As `lt`.
[[nodiscard]] Tensor operator<(Operand a, Operand b);
/// As `le`.
[[nodiscard]] Tensor operator<=(Operand a, Operand b);
/// As `gt`.
[[nodiscard]] Tensor operator>(Operand a, Operand b);
/// As `ge`.
[[nodiscard]] Tensor operator>=(Operand a, Operand b);
/// As `bitwise_and`.
[[nodiscard]] Tensor operator&(Operand a, Operand b);
/// As `bitwise_or`.
[[nodiscard]] Tensor operator|(Operand a, Operand b);
/// As `bitwise_xor`.
[[nodiscard]] Tensor operator^(Operand a, Operand b);
/// As `bitwise_not`.
[[nodiscard]] Tensor operator~(const Tensor& x);

/// x = x + y, reusing the buffer when nobody shares it.
Tensor& operator+=(Tensor& x, Operand y);
/// x = x - y, reusing the buffer when nobody shares it.
Tensor& operator-=(Tensor& x, Operand y);
/// x = x * y, reusing the buffer when nobody shares it.
Tensor& operator*=(Tensor& x, Operand y);
/// x = x / y, reusing the buffer when nobody shares it.
Tensor& operator/=(Tensor& x, Operand y);

}  // namespace reel

REEL_API_END
