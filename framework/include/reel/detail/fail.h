// Throws errors of the one form "op: cause". The text is built only on failure.
#pragma once

#include <reel/detail/scalar.h>
#include <reel/detail/visibility.h>
#include <reel/device.h>
#include <reel/error.h>
#include <reel/shape.h>

#include <string>
#include <string_view>

REEL_API_BEGIN

namespace reel::detail {

/// A part of a message. It refers to a text or a shape, which must outlive it.
///
/// A list of these goes to one function, which keeps the code of a check small where it is inlined.
class Printable {
 public:
  Printable(const char* text) : kind_(Kind::characters), object_(text) {}
  Printable(const std::string& text) : kind_(Kind::string), object_(&text) {}
  Printable(const std::string_view& text) : kind_(Kind::view), object_(&text) {}
  Printable(const Shape& shape) : kind_(Kind::shape), object_(&shape) {}
  Printable(const Scalar& number) : kind_(Kind::scalar), object_(&number) {}
  Printable(DType dtype) : kind_(Kind::dtype), integer_(static_cast<int64_t>(dtype)) {}
  Printable(Axis axis) : kind_(Kind::integer), integer_(axis) {}
  Printable(Device device) : kind_(Kind::device), integer_(device.index) {}
  Printable(std::floating_point auto number)
      : kind_(Kind::real), real_(static_cast<double>(number)) {}
  template <std::integral T>
  Printable(T number)
      : kind_(std::is_signed_v<T> ? Kind::integer : Kind::count),
        integer_(static_cast<int64_t>(number)) {}

  void append_to(std::string& text) const;

 private:
  enum class Kind : uint8_t {
    characters,
    string,
    view,
    shape,
    scalar,
    dtype,
    device,
    real,
    integer,
    count
  };

  Kind kind_;
  union {
    const void* object_;
    int64_t integer_;
    double real_;
  };
};
using Printables = std::initializer_list<Printable>;

std::string joined_text(Printables parts);
/// The same text with its control characters spelled out, but for line breaks and tabs.
std::string without_controls(std::string_view text);
/// The first part is the op.
template <class E>
[[noreturn, gnu::cold]] REEL_API void fail_with(Printables parts);

template <class... Parts>
[[gnu::always_inline]] inline std::string join(const Parts&... parts) {
  return joined_text({parts...});
}

template <class E = Error, class Op, class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Op& op, const Parts&... parts) {
  fail_with<E>({op, parts...});
}

}  // namespace reel::detail

REEL_API_END
