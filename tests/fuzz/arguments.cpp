#include "arguments.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace reel::fuzz {
namespace {

constexpr int64_t most_elements = 1024;

bool is_small(const Shape& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  return std::abs(count) <= most_elements;
}

}  // namespace

int Arguments::byte() {
  if (rest_.empty()) return 0;
  const auto first = static_cast<unsigned char>(rest_[0]);
  rest_.remove_prefix(1);
  return first;
}

int64_t Arguments::integer() {
  constexpr int64_t usual[] = {2, 1, 3, 0, 2, 1, 4, -1, 3, 1, 2, 5, -2, 8, 17, 67};
  const int choice = byte();
  if (choice < 240) return usual[choice % 16];
  constexpr int exponents[] = {8, 30, 31, 32, 55, 56, 62, 63};
  const uint64_t size = (uint64_t{1} << exponents[choice % 8]) + byte() % 3 - 1;
  return static_cast<int64_t>(choice < 248 ? size : -size);
}

int Arguments::axis() {
  constexpr int usual[] = {0, -1, 1, -2, 2, 0, -1, 3},
                rare[] = {7, 8, -8, -9, 32, 256, INT32_MAX, INT32_MIN};
  const int choice = byte();
  return (choice < 248 ? usual : rare)[choice % 8];
}

double Arguments::real() {
  constexpr double values[] = {0.5,   1,    0,      2,       0.1,     3,        1e-5, 100,
                               1e-42, 1e10, 0x1p63, FLT_MAX, DBL_MAX, HUGE_VAL, NAN,  DBL_TRUE_MIN};
  const int choice = byte();
  return choice < 192 ? values[choice % 16] : -values[choice % 16];
}

std::vector<int64_t> Arguments::integers() {
  const int choice = byte();
  std::vector<int64_t> all(choice < 240 ? choice % 5 : choice % 10);
  for (int64_t& each : all) each = integer();
  return all;
}

std::vector<int> Arguments::order() {
  const int choice = byte();
  std::vector<int> all(choice < 240 ? choice % 4 : choice % 12);
  for (int& each : all) each = axis();
  return all;
}

Shape Arguments::window(int64_t least) {
  const int choice = byte();
  if (choice < 160) return least + choice % 4 / 2 + choice % 8 / 7;
  if (choice < 200) return integer();
  return choice < 248 ? Shape{integer(), integer()} : shape();
}

Axes Arguments::axes() {
  const int choice = byte() % 4;
  return choice == 0   ? all_axes
         : choice == 1 ? Axes(axis())
         : choice == 2 ? Axes(order())
                       : except(order());
}

std::vector<Subscript> Arguments::subscripts() {
  const auto end = [&] { return flag() ? std::optional(integer()) : std::nullopt; };
  std::vector<Subscript> all;
  for (int count = byte() % 5; count > 0; --count) {
    const int kind = byte() % 6;
    if (kind == 0) all.emplace_back(integer());
    if (kind == 1) all.emplace_back(Slice{end(), end(), integer()});
    if (kind == 2) all.emplace_back(ellipsis);
    if (kind == 3) all.emplace_back(newaxis);
    if (kind >= 4) all.emplace_back(shaped(shape(), kind == 4 ? i64 : boolean));
  }
  return all;
}

std::string Arguments::equation() {
  constexpr const char* parts[] = {"i", "j", ",", "->", "k", "...",     "ij",
                                   "i", "Z", " ", ".",  "-", "abcdefgh"};
  std::string text;
  for (int count = byte() % 10; count > 0; --count) {
    const int choice = byte();
    text +=
        choice < 248 ? parts[choice % std::size(parts)] : std::string(1, static_cast<char>(byte()));
  }
  return text;
}

Tensor Arguments::fresh(const Shape& shape, DType dtype) {
  if (!is_small(shape)) return scalar(1, dtype);
  const int values = byte() % 8, layout = byte();
  Tensor x = values == 0   ? rand(shape, f64) * 2
             : values == 1 ? rand(shape, f64)
             : values == 2 ? randn(shape, f64) * 3
             : values == 3 ? full(shape, integer(), i64)
             : values == 4 ? full(shape, real(), f64)
             : values == 5 ? where(rand(shape) < 0.3, real(), randn(shape, f64))
                           : randint(0, values - 4, shape);
  x = x.to(dtype);
  if (x.ndim() > 0 && !x.empty()) {
    if (layout % 8 == 1) x = flip(x, all_axes);
    if (layout % 8 == 2) x = transpose(contiguous(transpose(x, 0, -1)), 0, -1);
    if (layout % 8 == 3) x = expand(narrow(x, 0, 0, 1), shape);
    if (layout % 8 == 4) x = narrow(cat({x, x}, -1), -1, 1, shape[-1]);
  }
  if (layout & 8) x = Variable(x);
  if (layout < 224) keep(x);  // or else nobody shares it, and the op may reuse its memory
  return x;
}

Tensor Arguments::tensor() {
  const int choice = byte();
  if (choice == 255) return {};
  if (choice % 2 == 0 || kept_.empty()) return fresh(shape(), dtype());
  const Tensor& earlier = kept_[kept_.size() - 1 - choice / 2 % 8 % kept_.size()].first;
  return choice < 192 ? earlier : flip(earlier, {});  // a view that nobody else holds
}

Tensor Arguments::of_rank(int rank) {
  Shape sizes;
  while (std::ssize(sizes) < rank) sizes.push_back(integer());
  return shaped(sizes, flag() ? f32 : f64);
}

Tensor Arguments::shaped(const Shape& shape, DType usual) {
  const int choice = byte();
  return choice < 224 ? fresh(shape, choice < 208 ? usual : dtype()) : tensor();
}

Operand Arguments::operand() {
  const int kind = byte() % 8;
  if (kind == 0) return real();
  if (kind == 1) return integer();
  if (kind == 2) return flag();
  return kind == 3 && !kept_.empty() ? like(Tensor(kept_.back().first)) : tensor();
}

void Arguments::keep(const Tensor& x) {
  if (!x.defined() || x.numel() > most_elements) return;
  kept_.emplace_back(x, bits_of(x));
  transcript += kept_.back().second;
}

void Arguments::keep(const Tensors& several) {
  for (size_t k = 0; k < several.size() && k < 4; ++k) keep(several[k]);
}

Tensors Arguments::taped() const {
  Tensors all;
  for (const auto& [x, bits] : kept_) {
    if (x.requires_grad()) all.push_back(x);
  }
  return all;
}

void Arguments::require_unchanged() const {
  for (const auto& [x, bits] : kept_) require(bits_of(x) == bits, "no op changes its inputs");
}

}  // namespace reel::fuzz
