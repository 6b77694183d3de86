// The draws, branches and writes to Variables of a random program.
#include "maker.h"

namespace reel::property {

namespace {

Tensor shrunk_until(Tensor x, double bound) {
  for (int k = 0; k < 5 && vector_norm(x) > bound; ++k) x = x * 0.61;
  return x;
}

}  // namespace

void Maker::add_draw() {
  const int x = real();
  int k = 0;
  switch (dice_.below(5)) {
    case 0:
      k = ROUNDED((x), (), a + randn_like(a));
      break;
    case 1:
      k = ROUNDED((x), (), a * rand_like(a));
      break;
    case 2:
      k = ROUNDED((x), (), nn::dropout(a, 0.3));
      break;
    case 3:
      k = EXACT((x), (), randint(-2, 5, a.shape()));
      break;
    default:
      k = EXACT((at_least(x, 1)), (), a[randperm(a.size(0))]);
  }
  c_.steps[k].has_effect = true;
}

int Maker::condition() {
  const int x = any();
  return dice_.chance(50) ? ROUNDED((x), (), sum(a)) : EXACT((x), (), flatten(a)[0]);
}

void Maker::add_branch() {
  const int x = real(), y = of_shape(shape(x), dtype(x));
  const double bound = 0.3 * std::sqrt(static_cast<double>(element_count(shape(x)))) + 0.0123;
  switch (dice_.below(3)) {
    case 0:
      ROUNDED((x, y, condition()), (), c > 0.0123 ? tanh(a) + b : a * b);
      break;
    case 1:
      EXACT((x, y, condition()), (), c > 0.0123 ? a : b);
      break;
    default:
      ROUNDED((x), (bound), shrunk_until(a, bound));
  }
  if (dice_.chance(70)) pool_.push_back(pool_.back());
}

void Maker::add_write() {
  const int x = any();
  if (states_.empty() || (states_.size() < 3 && dice_.chance(20))) {
    std::vector<int64_t> sizes = sizes_of(shape(x));
    if (element_count(sizes) < 3000 && sizes.size() < 4 && dice_.chance(75))
      sizes.insert(sizes.begin(), dice_.of({3, 9, 20, 50}));
    states_.push_back(
        leaf(sizes, dtype(x), dice_.chance(20) && style_.writes_weights ? weight : state));
    if (c_.steps[states_.back()].role == captured) return states_.pop_back();
  }
  const int v = states_[dice_.below(std::ssize(states_))],
            w = states_[dice_.below(std::ssize(states_))];
  const Shape sizes = shape(v);
  const DType type = dtype(v);
  const int kind = rank(v) == 0 || element_count(sizes) == 0 ? dice_.below(5) : dice_.below(16);
  const Shape row = kind < 5 ? Shape() : values_[v][0].shape();
  const int64_t rows = kind < 5 ? 0 : sizes[0], at = dice_.below(rows);
#define V store.cells.at(v)
  int k = 0;
  switch (kind) {
    case 0:
    case 1:
      k = EXACT((), (v), V.value());
      break;
    case 2:
      k = EXACT((of_shape(sizes, type)), (v), V.assign(a), Tensor());
      break;
    case 3:
      k = ROUNDED((beside(sizes, type)), (v), V += a, Tensor());
      break;
    case 4:
      k = ROUNDED((beside(sizes, type)), (v), V.assign(V * a + V), Tensor());
      break;
    case 5:
      k = EXACT((), (v, at), V[at]);
      break;
    case 6:
      k = EXACT((index({2}, rows)), (v), V[a]);
      break;
    case 7:
      k = ROUNDED((), (v), sum(V, 0));
      break;
    case 8:
    case 9:
      k = EXACT((index({}, rows), beside(row, type)), (v), V.set({a}, b), Tensor());
      break;
    case 10:
      k = EXACT((index({2}, rows), beside(row, type)), (v), V.set({a}, b), Tensor());
      break;
    case 11:
      k = EXACT((beside(row, type)), (v, at), V.set({at}, a), Tensor());
      break;
    case 12:
      k = ROUNDED((index({}, rows), beside(row, type)), (v, at), V.set({a}, V[at] + b), Tensor());
      break;
    case 13:
      k = EXACT((index({}, rows)), (v, at), V.set({a}, V[at]), Tensor());
      break;
    case 14:
      k = style_.branches ? EXACT((index({}, rows), beside(row, type), condition()), (v),
                                  c > 0.0123 ? V.set({a}, b) : void(), Tensor())
                          : EXACT((beside(values_[v](ellipsis, 0).shape(), type)), (v),
                                  V.set({ellipsis, 0}, a), Tensor());
      break;
    default:
      k = EXACT((), (w), store.cells.at(w).value());
      c_.steps[k].cell = w;
      return;
  }
#undef V
  c_.steps[k].cell = v;
  c_.steps[k].has_effect = !values_[k].defined();
}

}  // namespace reel::property
