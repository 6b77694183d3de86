// Tensor, the one value type, with its operands and subscripts.
#pragma once

#include <reel/detail/handles.h>
#include <reel/detail/scalar.h>
#include <reel/detail/visibility.h>
#include <reel/device.h>
#include <reel/dtype.h>
#include <reel/error.h>
#include <reel/shape.h>

#include <initializer_list>
#include <iosfwd>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

REEL_API_BEGIN

namespace reel {

class Operand;
class Subscript;

namespace detail {
struct Access;
class RowIterator;
class SubscriptReader;
[[noreturn]] void fail_undefined(const char* op);
}  // namespace detail

/// What a backward pass leaves behind.
struct BackwardOptions {
  bool retain_graph = false;  ///< keep the saved values, so that the pass can run again
  bool create_graph = false;  ///< tape the pass itself, for higher derivatives; implies the above
  /// For `grad`: give zeros, and no error, for an input that the tape does not lead to.
  bool allow_unused = false;
};

/// An n-dimensional value. Copies are cheap and independent: nothing done to one tensor changes
/// another. Rank 0 is a tensor like any other.
class Tensor {
 public:
  /// An undefined tensor: neither a scalar nor empty. Using it throws.
  Tensor() = default;
  /// Shares the elements until either side is written to.
  Tensor(const Tensor& other) : array_(other.array_), node_(other.node_) {
    if (array_) array_->refs.retain();
    if (node_) node_->refs.retain();
  }
  /// Leaves `other` undefined.
  Tensor(Tensor&& other) noexcept
      : array_(std::exchange(other.array_, nullptr)), node_(std::exchange(other.node_, nullptr)) {}
  /// Only for named tensors, so that `x[0] = y` does not compile: use `set`.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(array_, other.array_);
    std::swap(node_, other.node_);
    return *this;
  }
  ~Tensor() {
    if (array_ && array_->refs.release()) detail::destroy(array_);
    if (node_ && node_->refs.release()) node_->destroy();
  }

  /// Whether it holds a value at all.
  [[nodiscard]] bool defined() const { return array_ != nullptr; }
  /// Whether it has rank 0. A tensor of shape [1] does not.
  [[nodiscard]] bool is_scalar() const { return array_ && array_->rank == 0; }
  /// Whether it is defined and has no elements.
  [[nodiscard]] bool empty() const { return array_ && array_->numel == 0; }
  /// Whether its elements lie in row-major order with no gaps.
  [[nodiscard]] bool is_contiguous() const { return layout("is_contiguous").contiguous; }
  /// The number of axes.
  [[nodiscard]] int ndim() const { return layout("ndim").rank; }
  /// The number of elements: 1 for rank 0.
  [[nodiscard]] int64_t numel() const { return layout("numel").numel; }
  /// The size along `axis`; a negative axis counts from the end.
  [[nodiscard]] int64_t size(Axis axis) const {
    const int rank = layout("size").rank;
    if (axis < -rank || axis >= rank) detail::fail_axis("size", axis, rank);
    return array_->sizes[axis + (axis < 0 ? rank : 0)];
  }
  /// All sizes, outermost first.
  [[nodiscard]] Shape shape() const;
  /// The type of its elements.
  [[nodiscard]] DType dtype() const { return layout("dtype").dtype; }
  /// Where it lives.
  [[nodiscard]] Device device() const { return {layout("device").device}; }

  /// The value of a one-element tensor of any dtype, shape and device. Refuses a value that T
  /// cannot hold, such as NaN or 2.5 as an int.
  template <Number T = double>
  [[nodiscard]] T item() const;
  /// Whether its one element is not zero, for `if` and `while`.
  explicit operator bool() const;
  /// As `item<double>()`.
  explicit operator double() const;
  /// As `item<float>()`.
  explicit operator float() const;
  /// All elements, flat and row-major, converted as by `item`.
  template <Number T>
  [[nodiscard]] std::vector<T> to_vector() const;
  /// All elements as `Rank` nested vectors. `Rank` must be the tensor's rank.
  template <Number T, int Rank>
  [[nodiscard]] auto to_nested() const;
  /// As `to_vector`, into memory of exactly `numel()` elements that the caller owns.
  void copy_to(std::ranges::contiguous_range auto&& out) const;
  /// Lends the elements of a contiguous CPU tensor of T's dtype, until it is changed or destroyed.
  template <Number T>
  [[nodiscard]] std::span<const T> data() const&;
  /// A temporary has no memory to lend.
  template <Number T>
  void data() const&& = delete;

  /// Converted to `dtype`. Floats become integers by truncation. NaN becomes the least i32 or i64,
  /// which is no valid index, or 0 as a u8.
  [[nodiscard]] Tensor to(DType dtype) const;
  /// Copied to `device`, unless it is there already. Gradients flow back across the copy.
  [[nodiscard]] Tensor to(Device device) const;

  /// NumPy indexing along the first axis: an integer, `slice()`, a bool mask or integer tensor.
  [[nodiscard]] Tensor operator[](const Subscript& subscript) const;
  /// NumPy indexing along several axes, with `ellipsis` and `newaxis` too.
  template <std::convertible_to<Subscript>... S>
    requires(sizeof...(S) >= 2)  // so that a Tensor never passes for a Function or a Closure
  [[nodiscard]] Tensor operator()(const S&... subscripts) const;
  /// Indexing by subscripts gathered at run time. None names the whole tensor.
  [[nodiscard]] Tensor index(std::span<const Subscript> subscripts) const;
  /// NumPy's `x[subscripts] = value`: differentiable, and in place when nobody shares the elements.
  /// Of several writes to one element the last one counts.
  void set(std::initializer_list<Subscript> subscripts, const Operand& value) &;
  /// The same, for subscripts gathered at run time.
  void set(std::span<const Subscript> subscripts, const Operand& value) &;
  /// Iteration over axis 0, giving tensors of one rank less.
  [[nodiscard]] detail::RowIterator begin() const;
  /// Past the last index of axis 0.
  [[nodiscard]] detail::RowIterator end() const;

  /// Whether it is on the tape, so that gradients flow back through it.
  [[nodiscard]] bool requires_grad() const { return node_ != nullptr; }
  /// The same value, off the tape.
  [[nodiscard]] Tensor detach() const;
  /// Adds the gradient of this one-element tensor to `grad()` of each Variable it depends on.
  void backward(BackwardOptions options = {}) const;

 private:
  friend struct detail::Access;

  [[nodiscard]] const detail::Layout& layout(const char* op) const {
    if (!array_) detail::fail_undefined(op);
    return *array_;
  }

  detail::Array* array_ = nullptr;
  detail::Node* node_ = nullptr;
};

/// Several tensors.
using Tensors = std::vector<Tensor>;

/// Prints the values as NumPy does, with the middle left out of a tensor of over 1000 elements.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// A parameter that takes a tensor, a Variable or a plain number. A number keeps its full
/// precision and widens no dtype. Like `std::string_view`, it must not outlive a named argument.
class Operand {
 public:
  /// Refers to a named tensor.
  Operand(const Tensor& tensor) : borrowed_(&tensor) {}
  /// Takes over a temporary, whose memory the op may reuse.
  Operand(Tensor&& tensor) : owned_(std::move(tensor)) {}
  /// Takes the present value of a Variable, or of anything else that converts.
  template <std::convertible_to<Tensor> T>
  Operand(const T& value) : owned_(value) {}
  /// Holds a number.
  Operand(Number auto number) : number_(number), is_number_(true) {}

 private:
  friend struct detail::Access;

  mutable Tensor owned_;
  const Tensor* borrowed_ = nullptr;
  detail::Scalar number_;
  bool is_number_ = false;
};

/// A range of indices, as made by `slice()`.
struct Slice {
  std::optional<int64_t> start;  ///< the first index; by default the end that `step` starts from
  std::optional<int64_t> stop;   ///< the index to stop before; by default the other end
  int64_t step = 1;              ///< not 0; a negative step runs backwards
};

/// Python's `start:stop:step`. Pass `{}` to leave an end open.
[[nodiscard]] inline Slice slice(std::optional<int64_t> start = {},
                                 std::optional<int64_t> stop = {}, int64_t step = 1) {
  return {start, stop, step};
}

/// Python's `...`: all axes that the other subscripts leave.
inline constexpr struct Ellipsis {
} ellipsis;
/// NumPy's `newaxis`: a new axis of size 1.
inline constexpr struct NewAxis {
} newaxis;

/// One entry of an index.
class Subscript {
 public:
  /// Picks one index and drops the axis; a negative index counts from the end.
  Subscript(Integer auto index) : kind_(Kind::integer), index_(detail::Scalar(index).integer) {}
  /// Keeps a range of the axis.
  Subscript(const Slice& range) : kind_(Kind::slice), range_(range) {}
  /// Skips axes.
  Subscript(Ellipsis /*unused*/) : kind_(Kind::ellipsis) {}
  /// Inserts an axis.
  Subscript(NewAxis /*unused*/) : kind_(Kind::new_axis) {}
  /// Picks by a bool mask, or by i32 or i64 indices.
  Subscript(Tensor tensor) : kind_(Kind::tensor), tensor_(std::move(tensor)) {}

 private:
  friend class detail::SubscriptReader;
  enum class Kind : uint8_t { integer, slice, ellipsis, new_axis, tensor };

  Kind kind_;
  int64_t index_ = 0;
  Slice range_;
  Tensor tensor_;
};

}  // namespace reel

REEL_API_END

#include <reel/detail/tensor_templates.h>
