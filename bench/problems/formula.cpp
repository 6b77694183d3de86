#include "formula.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <numbers>
#include <stdexcept>

namespace bench {
namespace {

using namespace reel;

/// Recursive descent, which computes as it reads.
class Reader {
 public:
  Reader(std::string_view text, const Scope& scope) : rest_(text), scope_(scope) {}

  Tensor whole() {
    Tensor value = comparison();
    if (accept(" ") || !rest_.empty()) refuse("the end");
    return value;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    throw std::runtime_error("formula: expected " + std::string(wanted) +
                             " at: " + std::string(rest_));
  }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  /// An expression, and the token that ends it.
  Tensor up_to(std::string_view end) {
    Tensor value = comparison();
    if (!accept(end)) refuse(end);
    return value;
  }

  Tensor comparison() {
    Tensor left = terms();
    if (accept("<=")) return left <= terms();
    if (accept(">=")) return left >= terms();
    if (accept("==")) return left == terms();
    if (accept("<")) return left < terms();
    return accept(">") ? left > terms() : left;
  }

  Tensor terms() {
    for (Tensor total = factors();;) {
      const bool adds = accept("+");
      if (!adds && !accept("-")) return total;
      total = adds ? total + factors() : total - factors();
    }
  }

  Tensor factors() {
    for (Tensor total = power();;) {
      const bool multiplies = accept("*");
      if (!multiplies && !accept("/")) return total;
      total = multiplies ? total * power() : total / power();
    }
  }

  Tensor power() {
    if (accept("-")) return -power();
    Tensor base = atom();
    if (!accept("**")) return base;
    const Tensor exponent = power();
    return exponent.is_scalar() && !exponent.requires_grad() ? pow(base, exponent.item())
                                                             : pow(base, exponent);
  }

  Tensor atom() {
    if (accept("(")) return up_to(")");
    if (double number = 0; !rest_.empty() && (std::isdigit(rest_[0]) != 0 || rest_[0] == '.')) {
      rest_.remove_prefix(static_cast<size_t>(
          std::from_chars(rest_.begin(), rest_.end(), number).ptr - rest_.begin()));
      return scalar(number, scope_.dtype);
    }
    const std::string name(rest_.substr(0, rest_.find_first_of(" +-*/()[],<>=")));
    rest_.remove_prefix(name.size());
    if (accept("(")) return call(name);
    if (accept("[")) return pad(scope_.values.at(name), {1, 1})[up_to("]").to(i64)];
    if (scope_.values.contains(name)) return scope_.values.at(name);
    if (scope_.formulas.contains(name)) return evaluate(scope_.formulas.at(name), scope_);
    if (name != "pi" && name != "inf") refuse("a known name, not " + name);
    return scalar(name == "pi" ? std::numbers::pi : HUGE_VAL, scope_.dtype);
  }

  Tensor call(const std::string& name) {
    static const std::map<std::string, Tensor (*)(const Tensor&)> functions{
        {"exp", exp}, {"log", log},   {"sqrt", sqrt}, {"sin", sin},
        {"cos", cos}, {"tan", tan},   {"atan", atan}, {"arctan", atan},
        {"abs", abs}, {"tanh", tanh}, {"sign", sign}};
    if (name == "sum") return series();
    if (name != "where") return functions.at(name)(up_to(")"));
    const Tensor condition = up_to(","), first = up_to(",");
    return where(condition, first, up_to(")"));
  }

  /// The rest of `sum(term for j in seq(first, last))`.
  Tensor series() {
    size_t end = 0;
    for (int depth = 0; depth > 0 || !rest_.substr(end).starts_with(" for "); ++end) {
      depth += rest_.at(end) == '(' ? 1 : rest_[end] == ')' ? -1 : 0;
    }
    const std::string_view term = rest_.substr(0, end);
    rest_.remove_prefix(end + 5);
    const std::string index(rest_.substr(0, rest_.find(' ')));
    if (!accept(index + " in seq(")) refuse("in seq(");
    const int first = up_to(",").item<int>(), last = up_to("))").item<int>();
    Scope inner = scope_;
    Tensor total = scalar(0, scope_.dtype);
    for (int j = first; j <= last; ++j) {
      inner.values[index] = scalar(j, scope_.dtype);
      total += evaluate(term, inner);
    }
    return total;
  }

  std::string_view rest_;
  const Scope& scope_;
};

}  // namespace

Tensor evaluate(std::string_view formula, const Scope& scope) {
  return Reader(formula, scope).whole();
}

}  // namespace bench
