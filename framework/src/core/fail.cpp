#include <reel/detail/fail.h>
#include <reel/detail/from_ranges.h>

#include <charconv>
#include <ostream>

namespace reel {
namespace detail {

namespace {

void append_number(std::string& text, auto number) {
  char digits[32];
  text.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

}  // namespace

void Printable::append_to(std::string& text) const {
  constexpr const char* dtypes[] = {"bool", "u8", "i32", "i64", "f32", "f64"};
  switch (kind_) {
    case Kind::characters:
      text += static_cast<const char*>(object_);
      break;
    case Kind::string:
      text += *static_cast<const std::string*>(object_);
      break;
    case Kind::view:
      text += *static_cast<const std::string_view*>(object_);
      break;
    case Kind::shape: {
      const Shape& shape = *static_cast<const Shape*>(object_);
      text += '[';
      for (const int64_t& size : shape) text += join(&size == shape.begin() ? "" : ", ", size);
      text += ']';
      break;
    }
    case Kind::scalar: {
      const Scalar& number = *static_cast<const Scalar*>(object_);
      return number.dtype == f64 ? append_number(text, number.real)
                                 : append_number(text, number.integer);
    }
    case Kind::dtype:
      text += dtypes[integer_];
      break;
    case Kind::device:
      text += integer_ >= 0 ? join("gpu:", integer_) : "cpu";
      break;
    case Kind::real:
      return append_number(text, real_);
    case Kind::integer:
      return append_number(text, integer_);
    case Kind::count:
      return append_number(text, static_cast<uint64_t>(integer_));
  }
}

std::string joined_text(Printables parts) {
  std::string text;
  for (const Printable& part : parts) part.append_to(text);
  return text;
}

std::string without_controls(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    auto code = static_cast<unsigned char>(text[at]);
    // In UTF-8, the controls from 0x80 to 0x9F follow the byte 0xC2.
    const bool is_wide = code == 0xC2 && at + 1 < text.size() && (text[at + 1] & 0xE0) == 0x80;
    if (is_wide) code = static_cast<unsigned char>(text[++at]);
    if (is_wide || code == 0x7F || (code < ' ' && code != '\n' && code != '\t')) {
      constexpr const char* digits = "0123456789abcdef";
      plain += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      plain += text[at];
    }
  }
  return plain;
}

template <class E>
void fail_with(Printables parts) {
  std::string text;
  for (const Printable& part : parts) {
    part.append_to(text);
    if (&part == parts.begin()) text += ": ";
  }
  throw E(text);
}
template void fail_with<Error>(Printables parts);
template void fail_with<NumericalError>(Printables parts);
template void fail_with<OutOfMemory>(Printables parts);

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

Error::Error(const std::string& message) : runtime_error(detail::without_controls(message)) {}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << detail::join(shape);
}
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << detail::join(dtype); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << detail::join(device); }

}  // namespace reel
