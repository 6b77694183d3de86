#include "export/sizes.h"

#include <algorithm>
#include <cmath>

namespace reel::detail::onnx {

void refuse_dynamic(std::string_view what) {
  refuse(what, " with the size of a dynamic axis; {.dynamic_axes = {}} keeps the examples' sizes");
}

bool is_always(const Size& size, int64_t value) {
  return std::ranges::count(size, value) == std::ssize(size);
}
bool is_fixed(const Size& size) { return is_always(size, size[0]); }

int64_t fixed(const Size& size) {
  if (!is_fixed(size)) refuse_dynamic("a number that ONNX needs fixed changes");
  return size[0];
}

void SizeFormulas::offer(Symbol x, int axis, const Size& size) {
  if (!is_fixed(size) && std::ranges::count(sources_, size, &Source::size) == 0)
    sources_.push_back({x, axis, size});
}

Symbol SizeFormulas::measured(const Source& source) {
  Symbol& symbol = found_[source.size];
  if (!symbol) {
    symbol = call("Gather", {with_dtype(call("Shape", {source.tensor}), i64),
                             builder_->number(source.axis, i64)});
  }
  return symbol;
}

/// a t + c, or t over a small divisor, rounded either way.
Symbol SizeFormulas::fitted(const Size& size, const Source& source) {
  const Size& t = source.size;
  const auto gives = [&](int64_t a, int64_t c, int64_t divisor) {
    return std::ranges::equal(size, t,
                              [&](int64_t y, int64_t x) { return y == (a * x + c) / divisor; });
  };
  const auto [low, high] = std::ranges::minmax_element(t);
  const int64_t at_low = size[low - t.begin()];
  const int64_t a = (size[high - t.begin()] - at_low) / (*high - *low), c = at_low - a * *low;
  if (gives(a, c, 1)) {
    const Symbol scaled = a == 1 ? measured(source) : measured(source) * builder_->number(a, i64);
    return c == 0 ? scaled : scaled + builder_->number(c, i64);
  }
  for (int divisor = 2; divisor <= 4; ++divisor) {
    for (const int up : {0, divisor - 1}) {
      if (gives(1, up, divisor)) return (measured(source) + up) / divisor;
    }
  }
  return {};
}

Symbol SizeFormulas::find(const Size& size) {
  if (is_fixed(size)) return builder_->number(size[0], i64);
  const auto same = std::ranges::find(sources_, size, &Source::size);
  if (same != sources_.end()) return measured(*same);
  Symbol& symbol = found_[size];
  for (const Source& source : sources_) {
    if (!symbol) symbol = fitted(size, source);
  }
  return symbol;
}

Symbol SizeFormulas::number(const Size& size) {
  const Symbol symbol = find(size);
  if (!symbol) refuse_dynamic("a size changes irregularly");
  return symbol;
}

Symbol SizeFormulas::list(const Sizes& sizes) {
  if (std::ranges::all_of(sizes, is_fixed)) {
    Integers all;
    for (const Size& size : sizes) all.push_back(size[0]);
    return builder_->integers(all);
  }
  Symbols parts;
  for (const Size& size : sizes) {
    parts.push_back(is_fixed(size) ? builder_->integers({size[0]})
                                   : call_with_list("Unsqueeze", number(size), {0}));
  }
  const Symbol joined = builder_->declare(i64);
  builder_->add_node("Concat", parts, {&joined, 1}, {{"axis", 0}});
  return joined;
}

/// (a t + c)^p, with a sign, for a few simple powers p.
Symbol SizeFormulas::fitted(const std::vector<double>& values, const Source& source,
                            double tolerance) {
  const Size& t = source.size;
  const auto [low, high] = std::ranges::minmax_element(t);
  for (const double power : {1.0, -1.0, 0.5, -0.5, 2.0, -2.0}) {
    const double sign = power != 1 && values[0] < 0 ? -1 : 1;
    const auto base = [&](ptrdiff_t k) { return std::pow(sign * values[k], 1 / power); };
    const double at_low = base(low - t.begin());
    const double a = (base(high - t.begin()) - at_low) / static_cast<double>(*high - *low);
    const double c = at_low - a * static_cast<double>(*low);
    const auto agrees = [&](double y, int64_t x) {
      return std::abs(sign * std::pow(a * static_cast<double>(x) + c, power) - y) <=
             tolerance * std::abs(y);
    };
    if (std::ranges::equal(values, t, agrees))
      return combine("Pow", cast(measured(source), f64) * a + c, power) * sign;
  }
  return {};
}

Symbol SizeFormulas::real(const std::vector<double>& values, DType dtype) {
  const auto is_first = [&](double each) {
    return each == values[0] || (std::isnan(each) && std::isnan(values[0]));
  };
  if (std::ranges::all_of(values, is_first)) return builder_->number(values[0], dtype);
  for (const Source& source : sources_) {
    if (const Symbol found = fitted(values, source, dtype == f32 ? 5e-7 : 1e-13))
      return cast(found, dtype);
  }
  refuse_dynamic("a number changes irregularly");
}

}  // namespace reel::detail::onnx
