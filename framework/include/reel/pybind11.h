// Lets the functions of a pybind11 extension take and return reel::Tensor as NumPy arrays. Opt-in:
// the extension finds pybind11 itself, 2.12 or later for NumPy 2.
//
// An argument is copied: an array or NumPy scalar of any layout, None for an undefined tensor, or
// where conversion is allowed a list or a number. Narrow types widen as in `load_npy`. A result is
// not copied, unless it is on a GPU, and is read-only if another tensor shares its elements.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <reel/detail/foreign.h>

#include <optional>
#include <vector>

namespace reel::detail {

/// The narrowest dtype that holds every value of a NumPy type.
inline std::optional<DType> dtype_for_numpy(char kind, pybind11::ssize_t bytes) {
  if (kind == 'b') return boolean;
  if (kind == 'f' && bytes <= 8) return bytes == 8 ? f64 : f32;
  if (kind == 'i') return bytes == 8 ? i64 : i32;
  if (kind == 'u' && bytes < 8) return bytes == 1 ? u8 : bytes == 2 ? i32 : i64;
  return {};
}

/// The character that names a dtype, to NumPy and to the buffer protocol alike.
inline std::string format_of(DType dtype) {
  return {(sizeof(long) == 8 ? "?Bilfd" : "?Biqfd")[static_cast<size_t>(dtype)]};
}

/// The Python object behind a result, which keeps its elements alive.
struct PythonBuffer {
  Tensor owner;
  bool is_shared;

  [[nodiscard]] pybind11::buffer_info describe() const {
    const Layout& x = exposed_layout("to NumPy", owner);
    const auto bytes = static_cast<pybind11::ssize_t>(size_of(x.dtype));
    std::vector<pybind11::ssize_t> sizes(x.sizes, x.sizes + x.rank);
    std::vector<pybind11::ssize_t> strides(x.strides, x.strides + x.rank);
    for (pybind11::ssize_t& stride : strides) stride *= bytes;
    return {x.data, bytes, format_of(x.dtype), x.rank, sizes, strides, is_shared};
  }
};

}  // namespace reel::detail

namespace PYBIND11_NAMESPACE {
namespace detail {

/// Converts between reel::Tensor and numpy.ndarray.
template <>
struct type_caster<reel::Tensor> {
  PYBIND11_TYPE_CASTER(reel::Tensor, const_name("numpy.ndarray | None"));

  /// From Python. False lets pybind11 try another overload, or raise a TypeError.
  bool load(handle source, bool convert) {
    value = reel::Tensor();
    if (source.is_none()) return true;
    const auto numpy = [](const char* name) { return object(module_::import("numpy").attr(name)); };
    if (!convert && !isinstance<array>(source) && !isinstance(source, numpy("generic")))
      return false;
    array given = array::ensure(source);
    if (!given) return false;
    const auto type = reel::detail::dtype_for_numpy(given.dtype().kind(), given.itemsize());
    if (!type) return false;

    // Another width or byte order, and the fields of packed records, are NumPy's to convert.
    const dtype wanted(reel::detail::format_of(*type));
    const bool is_aligned = (given.flags() & npy_api::NPY_ARRAY_ALIGNED_) != 0;
    if (!is_aligned || !given.dtype().equal(wanted)) given = given.attr("astype")(wanted);

    const std::vector<int64_t> sizes(given.shape(), given.shape() + given.ndim());
    std::vector<int64_t> strides(given.strides(), given.strides() + given.ndim());
    for (int64_t& stride : strides) stride /= given.itemsize();
    value = reel::detail::copy_foreign("from NumPy",
                                       {given.data(), *type, reel::cpu, sizes, strides.data()});
    return true;
  }

  /// To Python.
  static handle cast(reel::Tensor source, return_value_policy /*policy*/, handle /*parent*/) {
    using Buffer = reel::detail::PythonBuffer;
    if (!source.defined()) return none().release();
    source = source.detach().to(reel::cpu);
    if (!get_type_info(typeid(Buffer))) {
      class_<Buffer>(handle(), "reel_buffer", buffer_protocol(), module_local())
          .def_buffer(&Buffer::describe);
    }
    const bool is_shared = !reel::detail::owns_alone(source);
    const memoryview view(pybind11::cast(Buffer{std::move(source), is_shared}));
    return array(view).release();
  }
};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE
