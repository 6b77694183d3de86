// The one door for computation. The tape, observers and counters all watch it.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/attributes.h>
#include <reel/internal/primitives.h>
#include <reel/tensor.h>

#include <array>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Reaches into Tensor and Operand for the library's own layers.
struct Access {
  static Array*& array(Tensor& tensor) { return tensor.array_; }
  static Array* array(const Tensor& tensor) { return tensor.array_; }
  static Node*& node(Tensor& tensor) { return tensor.node_; }
  static Node* node(const Tensor& tensor) { return tensor.node_; }

  /// A tensor that takes a new reference to each part that is not null.
  static Tensor share(Array* array, Node* node) {
    Tensor tensor;
    tensor.array_ = array;
    tensor.node_ = node;
    if (array) array->refs.retain();
    if (node) node->refs.retain();
    return tensor;
  }

  static bool is_number(const Operand& operand) { return operand.is_number_; }
  static Scalar number(const Operand& operand) { return operand.number_; }
  static bool is_borrowed(const Operand& operand) { return operand.borrowed_ != nullptr; }
  static const Tensor& tensor(const Operand& operand) {
    return operand.borrowed_ ? *operand.borrowed_ : operand.owned_;
  }
};

/// The layout of a tensor that is known to be defined.
inline const Array& layout_of(const Tensor& tensor) { return *Access::array(tensor); }

/// The layout of an argument of `op`.
inline const Array& layout_of(const char* op, const Tensor& tensor) {
  if (!tensor.defined()) fail_undefined(op);
  return layout_of(tensor);
}

inline void require_defined(const char* op, const Tensor& tensor) {
  if (!tensor.defined()) fail_undefined(op);
}
inline Shape shape_of(const Layout& layout) {
  Shape shape;
  for (int axis = 0; axis < layout.rank; ++axis) shape.push_back(layout.sizes[axis]);
  return shape;
}

/// A reference to one of the structs of attributes.h, or to none.
struct Attributes {
  Attributes() = default;
  Attributes(const void* first, size_t count) : bytes(first), size(count) {}
  template <class A>
    requires std::is_aggregate_v<A> && std::is_trivially_copyable_v<A>
  Attributes(const A& attributes) : bytes(&attributes), size(sizeof(A)) {}

  template <class A>
  [[nodiscard]] const A& as() const {
    return *static_cast<const A*>(bytes);
  }

  const void* bytes = nullptr;
  size_t size = 0;
};

/// An owned copy of a call's attributes.
class StoredAttributes {
 public:
  StoredAttributes(Attributes attributes = {});
  operator Attributes() const { return {words_.data(), size_}; }
  template <class A>
  [[nodiscard]] const A& as() const {
    return *reinterpret_cast<const A*>(words_.data());
  }
  [[nodiscard]] const std::vector<int64_t>& words() const { return words_; }

 private:
  std::vector<int64_t> words_;
  size_t size_;
};

/// Whether two calls of that primitive have equal attributes.
bool same_attributes(Prim prim, Attributes a, Attributes b);

/// One use of a primitive. Its op has checked the arguments; `apply` checks only their devices.
struct Call {
  Prim prim;
  Attributes attributes;
  std::span<const Tensor* const> inputs;
  /// Bit i: the caller will drop input i, which is no const object, so a result may take its
  /// memory if nobody shares it. The input may then be left undefined.
  uint32_t donated = 0;
  /// The caller does nothing with the outputs but write them to cells. See
  /// `Transaction::defer_kernels_for`.
  bool goes_to_cells = false;
  /// The result takes the first input's memory though that is shared. See `on_partial_write`.
  bool writes_through = false;

  [[nodiscard]] const Tensor& input(size_t i) const { return *inputs[i]; }
};

/// For `Call::donated`, where all inputs are the caller's own copies.
inline constexpr uint32_t all_donated = ~uint32_t{0};

/// For a call whose kernel checks nothing but indices: whether it will accept them. It is empty
/// for any other call, and where the indices cannot be read without computing or fetching them.
std::optional<bool> are_indices_in_range(const Call& call);

/// Runs the call into `about(call.prim).outputs` undefined tensors, and tapes it if need be.
void apply(const Call& call, Tensor* outputs);

using Outputs = std::array<Tensor, max_outputs>;

/// `apply` for a primitive with one output. Inputs passed as temporaries are donated.
template <class... T>
Tensor apply(Prim prim, Attributes attributes, T&&... inputs) {
  uint32_t donated = 0;
  [[maybe_unused]] uint32_t bit = 1;
  ((donated |= std::is_same_v<T, Tensor> ? bit : 0, bit <<= 1), ...);
  const std::array<const Tensor*, sizeof...(T)> list{&inputs...};
  Tensor output;
  apply(Call{prim, attributes, list, donated}, &output);
  return output;
}

/// `apply` for a primitive with several outputs.
template <class... T>
Outputs apply_all(Prim prim, Attributes attributes, const T&... inputs) {
  const std::array<const Tensor*, sizeof...(T)> list{&inputs...};
  Outputs outputs;
  apply(Call{prim, attributes, list}, outputs.data());
  return outputs;
}

}  // namespace reel::detail

REEL_INTERNAL_END
