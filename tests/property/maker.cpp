#include "maker.h"

namespace reel::property {

Maker::Maker(Case& c, Dice& dice, Style style)
    : c_(c),
      dice_(dice),
      style_(style),
      store_(c, false),
      real_(style.is_fit || dice.chance(style.is_portable ? 25 : 50) ? f64 : f32) {}

void Maker::make(std::optional<Shape> first) {
  theme_ = style_.is_wide ? dice_.from(85, 92) : dice_.below(style_.is_small ? 85 : 100);
  leaf(first ? *first : theme_shape(), real_, argument);
  focus_ = style_.is_wide ? 2 : dice_.below(5);
  for (int left = style_.is_wide ? dice_.from(2, 7) : dice_.of({2, 4, 6, 10, 16, 24, 40, 60});
       left > 0 && total_ < 3'000'000; --left) {
    try {
      add_any();
    } catch (const Error&) {
      continue;  // the op does not suit its operands
    }
  }
  c_.outputs = {pool_.back()};
  for (int k = dice_.below(4); k > 0; --k)
    c_.outputs.push_back(pool_[dice_.below(std::ssize(pool_))]);
}

int64_t Maker::side() {
  return theme_ < 30 ? dice_.from(1, 6)
                     : dice_.of({1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33});
}

Shape Maker::theme_shape() {
  if (theme_ < 30) {
    Shape shape;
    for (int rank = dice_.below(4); rank > 0; --rank)
      shape.push_back(dice_.chance(2) ? 0 : dice_.from(1, shape.size() ? 4 : 9));
    return shape;
  }
  if (theme_ < 45)
    return {dice_.chance(70) ? dice_.from(5, 72) : dice_.of({128, 256, 1024}) + dice_.from(-1, 1)};
  if (theme_ < 65) return {side(), side()};
  if (theme_ < 73) return {dice_.from(1, 4), side(), side()};
  if (theme_ < 85)
    return {dice_.from(1, 3), dice_.of({1, 2, 3, 4, 8, 17}), dice_.from(1, 9), dice_.from(1, 9)};
  if (theme_ < 90) return {dice_.of({2, 5, 13, 33, 70}), dice_.of({63, 64, 65, 96, 129, 257})};
  if (theme_ < 93)
    return {dice_.from(1, 2), dice_.of({16, 31, 32, 48}), dice_.from(3, 13), dice_.from(3, 13)};
  if (theme_ < 97) return {dice_.of({4096, 4096, 32768, 65536}) + dice_.from(-1, 1)};
  return dice_.of<Shape>(
      {{1025, 65}, {3, 22000}, {22000, 3}, {129, 255}, {40, 33, 31}, {4100, 65}});
}

int Maker::push(Step step, const Tensor& value) {
  if (value.defined()) {
    step.shape = value.shape();
    step.dtype = value.dtype();
    total_ += value.numel();
  }
  c_.steps.push_back(std::move(step));
  values_.push_back(value);
  return static_cast<int>(values_.size()) - 1;
}

int Maker::leaf(const Shape& shape, DType dtype, Role role, int64_t bound) {
  if (element_count(shape) > 600'000) throw Error("too large");
  if (role == computed) role = dice_.of({argument, argument, captured, weight});
  if (role == weight && (!is_floating(dtype) || !style_.has_weights)) role = captured;
  if (role == argument && style_.is_fit && !values_.empty()) role = captured;
  Step step{role,
            shape,
            dtype,
            plain,
            dice_.chance(65) ? dense : Layout(dice_.from(1, 5)),
            bound,
            dice_.next() >> 20};
  step.fill = bound >= 0                              ? places
              : style_.specials && dice_.chance(60)   ? special
              : !style_.is_smooth && dice_.chance(12) ? whole
                                                      : plain;
  if (step.layout == repeated && (role >= weight || style_.is_fit)) step.layout = dense;
  store_.adopt(static_cast<int>(values_.size()), step, false);
  const int k = push(step, leaf_values(step, {}, 0, false));
  if (role != state && bound < 0 && (pool_.empty() || dice_.chance(30))) pool_.push_back(k);
  return k;
}

int Maker::add(bool is_exact, std::vector<int> in, std::string source, Run run) {
  Step step{.source = std::move(source),
            .in = std::move(in),
            .run = std::move(run),
            .is_exact = is_exact};
  const Tensor value = run_step(step, store_, values_);
  if (value.defined() && (value.numel() > 600'000 || value.ndim() > 5)) throw Error("too large");
  const int k = push(std::move(step), value.defined() ? value.detach() : value);
  if (value.defined()) pool_.push_back(k);
  return k;
}

int Maker::any() {
  return pool_[std::ssize(pool_) - 1 -
               dice_.below(
                   dice_.chance(60) ? 1 : std::min<int64_t>(std::ssize(pool_), dice_.of({3, 99})))];
}

int Maker::as(int x, DType to) {
  return dtype(x) == to ? x : STEP(!is_floating(to), (x), (to), a.to(to));
}

int Maker::real() {
  const int x = any();
  return is_floating(dtype(x)) ? x : as(x, real_);
}

int Maker::ranked(int x, int wanted) {
  while (rank(x) > wanted)
    x = wanted == 0 ? ROUNDED((x), (), mean(a)) : EXACT((x), (), flatten(a, 0, 1));
  while (rank(x) < wanted) {
    const int64_t n = rank(x) ? shape(x)[-1] : 1, part = n % 3 == 0 ? 3 : n % 2 == 0 ? 2 : 1;
    std::vector<int64_t> to = sizes_of(shape(x));
    if (!to.empty()) to.back() /= part;
    to.push_back(part);
    x = EXACT((x), (to), reshape(a, to));
  }
  return x;
}

int Maker::of_shape(Shape wanted, DType type) {
  for (int k = 0; k < 6; ++k) {
    if (const int y = any(); shape(y) == wanted && dice_.chance(80)) return as(y, type);
  }
  return leaf(wanted, type);
}

int Maker::beside(Shape to, DType type) {
  for (int k = 0; k < 5 && dice_.chance(85); ++k) {
    const int y = pool_[dice_.below(std::ssize(pool_))];
    bool fits = shape(y).size() <= to.size();
    for (int axis = 1; fits && axis <= rank(y); ++axis)
      fits = shape(y)[-axis] == 1 || shape(y)[-axis] == to[-axis];
    if (fits) return dice_.chance(10) && !style_.is_fit ? y : as(y, type);
  }
  std::vector<int64_t> sizes = sizes_of(to);
  if (dice_.chance(40)) {
    sizes.erase(sizes.begin(), sizes.begin() + dice_.below(std::ssize(sizes) + 1));
    for (int64_t& size : sizes) size = dice_.chance(35) ? 1 : size;
  }
  return leaf(sizes, type);
}

int Maker::mask_for(int x) {
  if (style_.is_smooth || dice_.chance(25)) return leaf(Shape(shape(x)), boolean);
  const int y = beside(x);
  return dice_.chance(50) ? EXACT((x, y), (), a > b) : EXACT((x), (), a <= 0.3);
}

int Maker::index(const Shape& sizes, int64_t bound) {
  if (bound == 0) throw Error("no places");
  return leaf(sizes, dice_.chance(75) ? i64 : i32, computed, bound);
}

double Maker::number() {
  if (style_.specials && dice_.chance(15))
    return dice_.of({inf, -inf, double{NAN}, -0.0, 1e-40, 1e10});
  return dice_.of({0.0, 1.0, 1.0, -1.0, 2.0, 0.5, 3.0, -0.3, 1.7});
}

void Maker::add_any() {
  if (style_.writes && dice_.chance(25)) return add_write();
  if (style_.draws && dice_.chance(8)) return add_draw();
  if (style_.branches && dice_.chance(12)) return add_branch();
  const int kind = dice_.chance(45) ? focus_ : -1, roll = dice_.below(100);
  if (kind == 0) return roll < 40 ? add_unary() : roll < 90 ? add_binary() : add_reduction();
  if (kind == 1) return roll < 45 ? add_view() : roll < 80 ? add_join() : add_indexing();
  if (kind == 2) return roll < 65 ? add_product() : roll < 85 ? add_layer() : add_reduction();
  if (roll < 16) return add_unary();
  if (roll < 38) return add_binary();
  if (roll < 50) return add_reduction();
  if (roll < 62) return add_view();
  if (roll < 70) return add_join();
  if (roll < 78) return add_indexing();
  if (roll < 86) return add_product();
  if (roll < 94) return add_layer();
  return roll < 96 ? add_system() : add_cast();
}

}  // namespace reel::property
