#include <reel/detail/fail.h>
#include <reel/detail/from_ranges.h>

#include <charconv>
#include <ostream>

namespace reel {
namespace detail {

void append(std::string& text, std::string_view part) { text += part; }

void append(std::string& text, Scalar number) {
  char digits[32];
  char* const last = digits + sizeof digits;
  text.append(digits, number.dtype == f64 ? std::to_chars(digits, last, number.real).ptr
                                          : std::to_chars(digits, last, number.integer).ptr);
}

void append(std::string& text, const Shape& shape) {
  text += '[';
  for (const int64_t& size : shape) text += join(&size == shape.begin() ? "" : ", ", size);
  text += ']';
}

void append(std::string& text, DType dtype) {
  constexpr const char* names[] = {"bool", "u8", "i32", "i64", "f32", "f64"};
  text += names[static_cast<size_t>(dtype)];
}

void append(std::string& text, Device device) {
  text += device.is_gpu() ? join("gpu:", device.index) : "cpu";
}

void fail_rank(const char* op, size_t rank) {
  fail(op, "needs a rank of at most ", max_rank, ", got ", rank);
}

void fail_axis(const char* op, int64_t axis, int rank) {
  fail(op, "axis ", axis, " is out of range for a tensor of rank ", rank);
}

void fail_undefined(const char* op) { fail(op, "the tensor is undefined"); }

void fail_unsigned(uint64_t value) {
  fail("number", std::to_string(value), " does not fit into i64, the widest integer dtype");
}

void fail_narrowing(const char* op, Scalar value, bool floating, size_t bytes) {
  fail(op, value, " does not fit into the requested ", 8 * bytes, "-bit ",
       floating ? "float" : "integer or bool", "; convert with to(dtype) first");
}

void fail_ragged(int axis, int64_t expected, int64_t got) {
  fail("tensor", "the ranges along axis ", axis, " differ in length: ", expected, " and ", got);
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << detail::join(shape);
}
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << detail::join(dtype); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << detail::join(device); }

}  // namespace reel
