// Brings the operands of an elementwise op to one dtype and shape.
#include <reel/detail/from_ranges.h>
#include <reel/detail/thread_state.h>
#include <reel/elementwise.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "core/apply.h"

namespace reel {
namespace detail {
namespace {

int kind_of(DType dtype) { return dtype == boolean ? 0 : is_floating(dtype) ? 2 : 1; }

bool holds(DType dtype, Scalar number) {
  if (is_floating(dtype) || dtype == boolean) return true;
  if (number.dtype == f64) number.real = std::trunc(number.real);
  return dtype == u8    ? number.fits<uint8_t>()
         : dtype == i32 ? number.fits<int32_t>()
                        : number.fits<int64_t>();
}

Tensor number_as(Scalar number, DType dtype) {
  if (!is_floating(dtype)) return scalar_tensor(number, dtype);
  Tensor result = allocate_scalar(dtype);
  with_real(dtype, [&]<class T>(T) { *layout_of(result).as<T>() = number.as<T>(); });
  return result;
}

/// One input of an elementwise call: the operand's own tensor where that will do.
class Input {
 public:
  [[gnu::always_inline]] Input(const Operand& operand, DType dtype)
      : donated_(!Access::is_borrowed(operand)) {
    if (Access::is_number(operand)) {
      replace(number_as(Access::number(operand), dtype));
    } else if (tensor_ = &Access::tensor(operand); layout().dtype != dtype) {
      replace(tensor_->to(dtype));
    }
  }

  [[nodiscard]] const Layout& layout() const { return layout_of(*tensor_); }

  /// Applies an elementwise primitive, after broadcasting.
  template <class... Rest>
  [[gnu::always_inline]] static Tensor run(const char* op, Prim prim, bool donate_first,
                                           Input& first, Rest&... rest) {
    Input* const all[] = {&first, &rest...};
    const Layout* ranked = nullptr;
    bool agree = true;
    for (const Input* input : all) {
      if (input->layout().rank == 0) continue;
      agree = agree && (!ranked || same_sizes(*ranked, input->layout()));
      ranked = &input->layout();
    }
    if (!agree) [[unlikely]]
      broadcast(op, all);
    uint32_t donated = donate_first ? 1 : 0;
    for (size_t i = 0; i < std::size(all); ++i) donated |= uint32_t{all[i]->donated_} << i;
    const Tensor* const inputs[] = {first.tensor_, rest.tensor_...};
    return apply_elementwise(prim, inputs, donated);
  }

 private:
  void replace(Tensor other) {
    held_ = std::move(other);
    tensor_ = &held_;
    donated_ = true;
  }

  static void broadcast(const char* op, std::span<Input* const> inputs) {
    Shape shape;
    for (const Input* input : inputs) shape = broadcast_shapes(op, shape, input->tensor_->shape());
    for (Input* input : inputs) {
      if (input->layout().rank != 0 && input->tensor_->shape() != shape) {
        input->replace(broadcast_to(op, *input->tensor_, shape));
      }
    }
  }

  const Tensor* tensor_ = nullptr;
  Tensor held_;
  bool donated_;
};

void require_holds(const char* op, const Operand& operand, DType dtype) {
  if (Access::is_number(operand) && !holds(dtype, Access::number(operand))) {
    fail(op, Access::number(operand), " does not fit into ", dtype);
  }
}

/// Whether the operand is a rank-0 integer tensor whose value the integer `dtype` may not hold.
bool is_wider_scalar(const Operand& operand, DType dtype) {
  const Array* array = Access::array(Access::tensor(operand));
  return array && array->rank == 0 && kind_of(array->dtype) == 1 && kind_of(dtype) == 1 &&
         promoted(array->dtype, dtype) != dtype;
}

/// Integers as a narrower `dtype`, which must hold them. Picking from zeros checks that on the
/// device, with no host read, so the check compiles.
Tensor narrowed(const char* op, const Tensor& wide, DType dtype) {
  Tensor narrow = wide.to(dtype);
  const Tensor misfits = where(narrow.to(wide.dtype()) == wide, 0, wide).to(i64);
  const Tensor table = expand(zeros({}, u8, wide.device()), {dtype == u8 ? 256 : int64_t{1} << 31});
  try {
    pick_slices(op, table, 0, misfits);
  } catch (const Error&) {
    if (!any(misfits != 0)) throw;
    fail(op, read_item(op, masked_select(misfits, misfits != 0)[0]), " does not fit into ", dtype);
  }
  return narrow;
}

/// Sums and products wrap around, so an operand that does not fit may wrap first.
bool wraps_around(Prim prim) { return prim == Prim::add || prim == Prim::sub || prim == Prim::mul; }

/// u8 computes in i32, as it does in C++, so that a difference of pixels does not wrap around.
bool widens_bytes(Prim prim) {
  return about(prim).signature == Signature::any && prim != Prim::maximum && prim != Prim::minimum;
}

/// Whether f32 would round an operand's integers before they meet a float number.
bool has_long_integers_beside_number(const Operand& a, const Operand& b) {
  const auto holds_for = [](const Operand& integers, const Operand& number) {
    if (!Access::is_number(number) || Access::number(number).dtype != f64) return false;
    const DType dtype = Access::is_number(integers) ? Access::number(integers).dtype
                                                    : Access::tensor(integers).dtype();
    return dtype == i32 || dtype == i64;
  };
  return holds_for(a, b) || holds_for(b, a);
}

/// A binary op whose result has the narrow `dtype`, while one operand may not fit into that.
Tensor binary_in_i64(const char* op, Prim prim, const Operand& a, const Operand& b, DType dtype) {
  Input first(a, i64), second(b, i64);
  Tensor wide = Input::run(op, prim, false, first, second);
  if (about(prim).signature == Signature::comparison) return wide;
  return prim == Prim::pow ? wide.to(dtype) : narrowed(op, wide, dtype);  // powers wrap around
}

/// Whether one operand is an integer tensor, and the other a number or of rank 0.
bool is_integer_beside_scalar(const Operand& a, const Operand& b) {
  const auto holds_for = [](const Operand& integers, const Operand& scalar) {
    return !Access::is_number(integers) && !is_floating(Access::tensor(integers).dtype()) &&
           (Access::is_number(scalar) || Access::tensor(scalar).is_scalar());
  };
  return holds_for(a, b) || holds_for(b, a) || (Access::is_number(a) && Access::is_number(b));
}

/// The dtype that an op computes in when promotion gives an integer or bool; may change `prim`.
DType settle_integers(const char* op, Prim& prim, DType dtype, const Operand& a, const Operand& b) {
  const Signature signature = about(prim).signature;
  if (signature == Signature::real) return f32;
  if (signature == Signature::comparison) {
    const bool fit = holds(dtype, Access::number(a)) && holds(dtype, Access::number(b));
    return fit ? dtype : i64;
  }
  if (dtype == boolean) {
    if (prim == Prim::add) prim = Prim::maximum;
    if (prim == Prim::sub || prim == Prim::floor_divide || prim == Prim::remainder) {
      fail(op, "is not defined for two bools; convert one with to(i64)");
    }
  }
  if (!wraps_around(prim)) {
    require_holds(op, a, dtype);
    require_holds(op, b, dtype);
  }
  return dtype;
}

/// The dtype of two operands if it is plain to see and a float, which covers nearly every call.
bool plain_float_type(const Operand& a, const Operand& b, DType& dtype) {
  const Array* first = Access::array(Access::tensor(a));
  const Array* second = Access::array(Access::tensor(b));
  if (Access::is_number(a)) first = second;
  if (Access::is_number(b)) second = first;
  if (!first || !second) return false;
  dtype = first->dtype;
  return dtype == second->dtype && is_floating(dtype);
}

}  // namespace

DType promoted(DType a, DType b) {
  // clang-format off
  constexpr DType table[6][6] = {
      {boolean, u8,  i32, i64, f32, f64},
      {u8,      u8,  i32, i64, f32, f64},
      {i32,     i32, i32, i64, f32, f64},
      {i64,     i64, i64, i64, f32, f64},
      {f32,     f32, f32, f32, f32, f64},
      {f64,     f64, f64, f64, f64, f64},
  };
  // clang-format on
  return table[static_cast<size_t>(a)][static_cast<size_t>(b)];
}

bool widens(DType a, DType b) {
  return modes.widening && a != b && is_floating(a) && is_floating(b);
}

DType result_type(const char* op, std::initializer_list<const Operand*> operands) {
  std::optional<DType> by_priority[3];  // numbers, rank 0, the rest
  for (const Operand* operand : operands) {
    DType dtype = Access::number(*operand).dtype == f64 ? f32 : Access::number(*operand).dtype;
    int priority = 0;
    if (!Access::is_number(*operand)) {
      const Layout& layout = layout_of(op, Access::tensor(*operand));
      dtype = layout.dtype;
      priority = layout.rank == 0 ? 1 : 2;
    }
    by_priority[priority] = promoted(by_priority[priority].value_or(boolean), dtype);
  }
  DType result = boolean;
  for (const std::optional<DType>& dtype : by_priority) {
    if (dtype && kind_of(*dtype) >= kind_of(result)) result = *dtype;
  }
  return by_priority[1] == f64 && widens(result, f64) ? f64 : result;
}

Tensor as_tensor(const char* op, const Operand& operand, DType dtype) {
  require_holds(op, operand, dtype);
  if (Access::is_number(operand)) return scalar_tensor(Access::number(operand), dtype);
  require_defined(op, Access::tensor(operand));
  if (is_wider_scalar(operand, dtype)) return narrowed(op, Access::tensor(operand), dtype);
  return Access::tensor(operand).to(dtype);
}

Tensor filled(const char* op, const Shape& shape, Scalar value, DType dtype, Device device) {
  count_of(op, shape);
  if (!holds(dtype, value)) fail(op, value, " does not fit into ", dtype);
  return apply(Prim::fill, FillAttrs{{shape, dtype, device}, value});
}

Tensor unary(const char* op, Prim prim, const Tensor& x) {
  if (!is_floating(layout_of(op, x).dtype) && about(prim).signature == Signature::real) {
    return apply(prim, {}, x.to(f32));
  }
  return apply_elementwise(prim, {&x}, 0);
}

Tensor binary(const char* op, Prim prim, const Operand& a, const Operand& b, bool donate_a) {
  DType dtype = f32;
  if (!plain_float_type(a, b, dtype)) [[unlikely]] {
    dtype = result_type(op, {&a, &b});
    if (dtype == u8 && widens_bytes(prim)) dtype = i32;
    if (is_wider_scalar(a, dtype) || is_wider_scalar(b, dtype)) {
      if (!wraps_around(prim) && about(prim).signature != Signature::real) {
        return binary_in_i64(op, prim, a, b, dtype);
      }
    }
    if (!is_floating(dtype)) {
      dtype = settle_integers(op, prim, dtype, a, b);
    } else if (about(prim).signature == Signature::comparison && is_integer_beside_scalar(a, b)) {
      dtype = f64;  // f32 would round both the integers and the number
    } else if (has_long_integers_beside_number(a, b)) {
      Input first(a, f64), second(b, f64);
      return Input::run(op, prim, false, first, second).to(dtype);
    }
  }
  Input first(a, dtype), second(b, dtype);
  return Input::run(op, prim, donate_a, first, second);
}

Tensor ternary(const char* op, Prim prim, const Operand& a, const Operand& b, const Operand& c) {
  const DType dtype = result_type(op, {&a, &b, &c});
  Input first(a, dtype), second(b, dtype), third(c, dtype);
  return Input::run(op, prim, false, first, second, third);
}

}  // namespace detail

Tensor where(const Tensor& condition, Operand a, Operand b) {
  using namespace detail;
  require_bool("where", "the condition", condition);
  const DType dtype = result_type("where", {&a, &b});
  require_holds("where", a, dtype);
  require_holds("where", b, dtype);
  if (is_wider_scalar(a, dtype) || is_wider_scalar(b, dtype)) {
    return narrowed(
        "where", where(condition, as_tensor("where", a, i64), as_tensor("where", b, i64)), dtype);
  }
  const Operand chooser(condition);
  Input first(chooser, boolean), second(a, dtype), third(b, dtype);
  return Input::run("where", Prim::where, false, first, second, third);
}

}  // namespace reel
