// Variable, the one mutable thing.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <memory>

REEL_API_BEGIN

namespace reel {

namespace detail {
struct VariableState;
}

/// A shared cell that holds a tensor and its gradient. Copies name the same cell, so every member
/// is const, as for any handle. `Tensor before = v;` is a snapshot that later updates leave alone.
/// Updates keep the shape, dtype, device and layout, and are not taped. A thread that reads the
/// value while another one updates it gets the old value or the new one, whole.
class Variable {
 public:
  /// A new cell. Only floats take gradients: for other dtypes `requires_grad` is ignored.
  explicit Variable(const Tensor& initial, bool requires_grad = true);
  /// Unclear whether it would share the cell: write `Variable(v.value(), flag)` for a new one.
  Variable(const Variable&, bool) = delete;
  /// Names the same cell. There is no move, so no Variable is ever without one.
  Variable(const Variable& other) noexcept = default;
  /// Makes this handle name the other's cell. To change the value, use `assign`.
  Variable& operator=(const Variable& other) noexcept = default;

  /// As `value`.
  operator Tensor() const { return value(); }
  /// The present value, through which gradients flow back to this cell.
  [[nodiscard]] Tensor value() const;
  /// The sum of what `backward` calls have added; undefined until one reaches it.
  [[nodiscard]] Tensor grad() const;
  /// Whether it takes a gradient.
  [[nodiscard]] bool requires_grad() const;
  /// Which cell this is.
  [[nodiscard]] const void* id() const;

  /// Replaces the value by one of the same shape, converted to this dtype and device.
  void assign(const Tensor& value) const;
  /// As `Tensor::set`. When no snapshot shares the value, it costs what it writes and not the
  /// variable's size, inside `compile` too (docs/compile.md has the limits).
  void set(std::initializer_list<Subscript> where, const Operand& value) const;
  /// The same, for subscripts gathered at run time.
  void set(std::span<const Subscript> where, const Operand& value) const;
  /// Adds to the value, in place when no snapshot shares it.
  const Variable& operator+=(Operand other) const;
  /// Subtracts from the value.
  const Variable& operator-=(Operand other) const;
  /// Multiplies the value.
  const Variable& operator*=(Operand other) const;
  /// Divides the value.
  const Variable& operator/=(Operand other) const;
  /// Replaces the gradient by one of the value's shape, or by an undefined tensor.
  void set_grad(const Tensor& gradient) const;
  /// Makes the gradient undefined again.
  void zero_grad() const;
  /// Freezes or thaws it, for tensors read from now on.
  void set_requires_grad(bool on) const;

  /// \name Tensor's read-only members, on the present value
  ///@{
  [[nodiscard]] bool defined() const { return value().defined(); }
  [[nodiscard]] bool is_scalar() const { return value().is_scalar(); }
  [[nodiscard]] bool empty() const { return value().empty(); }
  [[nodiscard]] bool is_contiguous() const { return value().is_contiguous(); }
  [[nodiscard]] int ndim() const { return value().ndim(); }
  [[nodiscard]] int64_t numel() const { return value().numel(); }
  [[nodiscard]] int64_t size(Axis axis) const { return value().size(axis); }
  [[nodiscard]] Shape shape() const { return value().shape(); }
  [[nodiscard]] DType dtype() const { return value().dtype(); }
  [[nodiscard]] Device device() const { return value().device(); }
  template <Number T = double>
  [[nodiscard]] T item() const {
    return value().item<T>();
  }
  explicit operator bool() const { return static_cast<bool>(value()); }
  explicit operator double() const { return item<double>(); }
  explicit operator float() const { return item<float>(); }
  template <Number T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return value().to_vector<T>();
  }
  template <Number T, int Rank>
  [[nodiscard]] auto to_nested() const {
    return value().to_nested<T, Rank>();
  }
  void copy_to(std::ranges::contiguous_range auto&& out) const { value().copy_to(out); }
  /// The memory is lent until the next update.
  template <Number T>
  [[nodiscard]] std::span<const T> data() const {
    const Tensor present = value();
    return present.data<T>();
  }
  [[nodiscard]] Tensor to(DType dtype) const { return value().to(dtype); }
  [[nodiscard]] Tensor to(Device device) const { return value().to(device); }
  [[nodiscard]] Tensor operator[](const Subscript& subscript) const { return value()[subscript]; }
  template <std::convertible_to<Subscript>... S>
    requires(sizeof...(S) >= 2)
  [[nodiscard]] Tensor operator()(const S&... subscripts) const {
    return value()(subscripts...);
  }
  [[nodiscard]] Tensor index(std::span<const Subscript> subscripts) const {
    return value().index(subscripts);
  }
  [[nodiscard]] detail::RowIterator begin() const { return value().begin(); }
  [[nodiscard]] detail::RowIterator end() const { return value().end(); }
  [[nodiscard]] Tensor detach() const { return value().detach(); }
  void backward(BackwardOptions options = {}) const { value().backward(options); }
  ///@}

 private:
  friend struct detail::VariableState;
  std::shared_ptr<detail::VariableState> state_;
};

/// Unclear whether cells or values are meant: compare `id()` or `value()`.
void operator==(const Variable&, const Variable&) = delete;

}  // namespace reel

REEL_API_END
