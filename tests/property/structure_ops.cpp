// The views, joins and indexing of a random program.
#include "maker.h"

namespace reel::property {

namespace {

Tensor with_part(Tensor x, const std::vector<Subscript>& where, const Tensor& part) {
  x.set(where, part);
  return x;
}

}  // namespace

void Maker::add_view() {
  const int x = at_least(any(), 1), axis = dice_.below(rank(x)), other = dice_.below(rank(x));
  const int64_t n = shape(x)[axis], start = dice_.below(std::min<int64_t>(n, 4)),
                step = dice_.of({2, 2, 3, -1, -2});
  const int64_t length = n - start - dice_.below(std::min<int64_t>(n - start, 3)),
                at = dice_.below(n), copies = dice_.from(1, 3);
  switch (dice_.below(12)) {
    case 0:
    case 1:
      EXACT((x), (axis, other), transpose(a, axis, other));
      break;
    case 2:
      EXACT((x), (axis), flip(a, axis));
      break;
    case 3:
      EXACT((x), (axis, start, length), narrow(a, axis, start, length));
      break;
    case 4:
      EXACT((x), (axis, at), select(a, axis, at));
      break;
    case 5:
      EXACT((x), (step), a(ellipsis, slice({}, {}, step)));
      break;
    case 6:
      EXACT((x), (), flatten(a));
      break;
    case 7:
      ranked(x, dice_.from(1, 4));
      break;
    case 8:
      EXACT((x), (axis), unsqueeze(a, axis));
      break;
    case 9: {
      std::vector<int64_t> to = sizes_of(shape(x));
      to.insert(to.begin() + axis, copies);
      EXACT((x), (axis, to), expand(unsqueeze(a, axis), to));
      break;
    }
    case 10:
      EXACT((x), (start, axis, other), diagonal(a, start - 1, axis, other));
      break;
    default:
      EXACT((x), (), contiguous(a));
  }
}

void Maker::add_join() {
  const int x = at_least(any(), 1), axis = dice_.below(rank(x));
  const int64_t n = shape(x)[axis], shift = dice_.from(-3, 3), at = dice_.below(shape(x)[0]),
                end = dice_.below(shape(x)[-1]);
  const std::vector<int64_t> widths{dice_.from(0, 2), dice_.from(-1, 2)};
  Shape sizes = shape(x);
  const double fill = number();
  switch (dice_.below(12)) {
    case 0:
    case 1:
      sizes.set(axis, dice_.chance(50) ? n : dice_.from(0, 3));
      EXACT((x, of_shape(sizes, dtype(x))), (axis), cat({a, b}, axis));
      break;
    case 2:
      EXACT((x, of_shape(sizes, dtype(x))), (axis), cat({b, a, b}, axis));
      break;
    case 3:
      EXACT((x, of_shape(sizes, dtype(x))), (axis), stack({a, b}, axis));
      break;
    case 4:
      EXACT((x), (shift, axis), roll(a, shift, axis));
      break;
    case 5:
      EXACT((x), (widths, fill), pad(a, widths, fill));
      break;
    case 6:
      EXACT((x), (shift), shift > 0 ? tril(a, shift - 2) : triu(a, shift + 1));
      break;
    case 7:
      EXACT((x, beside(values_[x][at].shape(), dtype(x))), (at), with_part(a, {at}, b));
      break;
    case 8:
      EXACT((x, beside(values_[x](ellipsis, end).shape(), dtype(x))), (end),
            with_part(a, {ellipsis, end}, b));
      break;
    case 9:
      ROUNDED((x), (at), with_part(a, {slice(at)}, a[slice(at)] * 2 + a[0]));
      break;
    case 10:
      ROUNDED((x), (), with_part(a, {slice(1)}, a[slice(0, -1)] - a[slice(1)]));
      break;
    default:
      EXACT((x), (shift),
            shift > 0 ? repeat(a, std::vector<int64_t>(a.ndim(), a.ndim() > 2 ? 1 : 2))
                      : nn::pad(a, {1, 1}, nn::PadMode(-shift % 3)));
  }
}

void Maker::add_indexing() {
  const int x = at_least(any(), 1), axis = dice_.below(rank(x));
  const int64_t n = shape(x)[axis], count = dice_.chance(50) ? n : dice_.from(1, 5),
                rows = shape(x)[0];
  Shape sizes = shape(x);
  sizes.set(axis, count);
  const bool down = dice_.chance(50);
  switch (dice_.below(style_.is_smooth ? 7 : 12)) {
    case 0:
      EXACT((x, index(sizes, n)), (axis), gather(a, axis, b));
      break;
    case 1:
      EXACT((x, index({count}, n)), (axis), index_select(a, axis, b));
      break;
    case 2:
      ROUNDED((x, index(sizes, n), of_shape(sizes, dtype(x))), (axis), scatter_add(a, axis, b, c));
      break;
    case 3:
      EXACT((x, index(sizes, n), of_shape(sizes, dtype(x))), (axis), scatter(a, axis, b, c));
      break;
    case 4:
      ROUNDED((x, index({count}, n), of_shape(sizes, dtype(x))), (axis), index_add(a, axis, b, c));
      break;
    case 5:
      EXACT((x, index(down ? Shape() : Shape(2, 3), rows)), (), a[b]);
      break;
    case 6:
      EXACT((x, index({3}, rows), beside(values_[x][0].shape(), dtype(x))), (),
            with_part(a, {b}, c));
      break;
    case 7:
      EXACT((x), (axis, down), sort(a, axis, {down}).values);
      break;
    case 8:
      EXACT((x, of_shape(shape(x), dtype(x))), (axis), gather(b, axis, sort(a, axis).indices));
      break;
    case 9:
      EXACT((x), (count, axis, down), topk(a, std::min(count, n), axis, {down}).values);
      break;
    case 10:
      EXACT((x, leaf({7}, dtype(x))), (down), searchsorted(sort(b).values, a, {down}));
      break;
    default:
      EXACT((index(sizes, 3)), (), one_hot(a, 3));
  }
}

}  // namespace reel::property
