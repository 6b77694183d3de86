// Prints tensors in NumPy's manner.
#include <reel/internal/checks.h>
#include <reel/tensor.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <sstream>

namespace reel {
namespace {

using namespace detail;

constexpr int64_t most_shown = 1000;
constexpr int64_t edge_items = 3;
constexpr size_t line_width = 75;

/// Gives all floats of one tensor the same notation, with as few digits as they all need.
class FloatFormat {
 public:
  FloatFormat(const std::vector<Scalar>& values, DType dtype) : dtype_(dtype) {
    double least = HUGE_VAL, most = 0;
    for (const Scalar& value : values) {
      if (value.real == 0 || !std::isfinite(value.real)) continue;
      least = std::min(least, std::abs(value.real));
      most = std::max(most, std::abs(value.real));
    }
    scientific_ = most >= 1e8 || least < 1e-4 || most > 1e3 * least;
    for (const Scalar& value : values) digits_ = std::max(digits_, digits_of(value.real));
  }

  [[nodiscard]] std::string operator()(double value) const {
    if (!std::isfinite(value)) return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
    if (scientific_) return spell(value, digits_);
    const int own = digits_of(value);
    return spell(value, own) + std::string(static_cast<size_t>(digits_ - own), ' ');
  }

 private:
  [[nodiscard]] std::string spell(double value, int digits) const {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text.precision(digits);
    text << std::showpoint << (scientific_ ? std::scientific : std::fixed) << value;
    return text.str();
  }

  [[nodiscard]] double rounded(double value, int digits) const {
    std::istringstream text(spell(value, digits));
    text.imbue(std::locale::classic());
    text >> value;
    return dtype_ == f32 ? static_cast<float>(value) : value;
  }

  [[nodiscard]] int digits_of(double value) const {
    constexpr int most_digits = 8;
    if (!std::isfinite(value)) return 0;
    const double target = rounded(value, most_digits);
    int digits = 0;
    while (digits < most_digits && rounded(value, digits) != target) ++digits;
    return digits;
  }

  DType dtype_;
  bool scientific_ = false;
  int digits_ = 0;
};

class Printer {
 public:
  explicit Printer(const Tensor& host) : host_(host), abridged_(host.numel() > most_shown) {
    collect(0, 0);
    if (is_floating(host.dtype())) {
      const FloatFormat format(values_, host.dtype());
      for (const Scalar& value : values_) cells_.push_back(format(value.real));
    } else {
      for (const Scalar& value : values_) {
        cells_.push_back(value.dtype != boolean ? join(value) : value.integer ? "true" : "false");
      }
    }
    for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
    write(0);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  /// The indices shown along an axis, with -1 for the gap.
  [[nodiscard]] std::vector<int64_t> shown(int axis) const {
    const int64_t size = host_.size(axis);
    std::vector<int64_t> indices;
    for (int64_t i = 0; i < size; ++i) {
      const bool gap = abridged_ && size > 2 * edge_items && i == edge_items;
      indices.push_back(gap ? -1 : i);
      if (gap) i = size - edge_items - 1;
    }
    return indices;
  }

  void collect(int axis, int64_t position) {
    if (axis == host_.ndim()) return values_.push_back(element_at(host_, position));
    for (const int64_t i : shown(axis)) {
      if (i >= 0) collect(axis + 1, position * host_.size(axis) + i);
    }
  }

  void write(int axis) {
    if (axis == host_.ndim()) {
      const std::string& cell = cells_[next_++];
      text_.append(width_ - cell.size(), ' ') += cell;
      return;
    }
    text_ += '[';
    for (const int64_t i : shown(axis)) {
      const auto axes_inside = static_cast<size_t>(host_.ndim() - 1 - axis);
      const size_t column = text_.size() - (text_.rfind('\n') + 1);
      if (i != 0 && axes_inside == 0 && column + width_ + 2 <= line_width) {
        text_ += ' ';
      } else if (i != 0) {
        text_.append(std::max<size_t>(axes_inside, 1), '\n').append(axis + 1, ' ');
      }
      if (i < 0) {
        text_ += "...";
      } else {
        write(axis + 1);
      }
    }
    text_ += ']';
  }

  const Tensor& host_;
  bool abridged_;
  std::vector<Scalar> values_;
  std::vector<std::string> cells_;
  size_t width_ = 0, next_ = 0;
  std::string text_;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined";
  if (tensor.empty())
    return out << "[]" << (tensor.ndim() > 1 ? join(" of shape ", tensor.shape()) : "");
  const Tensor host = read_on_host("print", tensor);
  if (!tensor.is_scalar()) return out << Printer(host).text();
  // Rank 0 prints like the number that it is, under the stream's precision and width.
  const Scalar value = element_at(host, 0);
  if (value.dtype == boolean) return out << (value.integer ? "true" : "false");
  return value.dtype == f64 ? out << value.real : out << value.integer;
}

}  // namespace reel
