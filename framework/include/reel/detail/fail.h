// Throws errors of the one form "op: cause". The text is built only on failure.
#pragma once

#include <reel/detail/scalar.h>
#include <reel/device.h>
#include <reel/error.h>
#include <reel/shape.h>

#include <string>
#include <string_view>

namespace reel::detail {

/// A part of a message. It refers to a text or a shape, which must outlive it.
///
/// A list of these goes to one function. A template for each list of types would take a twentieth
/// of the library.
class Printable {
 public:
  Printable(const char* text) : kind_(Kind::characters), object_(text) {}
  Printable(const std::string& text) : kind_(Kind::string), object_(&text) {}
  Printable(const std::string_view& text) : kind_(Kind::view), object_(&text) {}
  Printable(const Shape& shape) : kind_(Kind::shape), object_(&shape) {}
  Printable(const Scalar& number) : kind_(Kind::scalar), object_(&number) {}
  Printable(DType dtype) : kind_(Kind::dtype), integer_(static_cast<int64_t>(dtype)) {}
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
/// The first part is the op.
template <class E>
[[noreturn, gnu::cold]] void fail_with(Printables parts);

/// The one failure that says nothing about a call's arguments.
struct OutOfMemory : Error {
  using Error::Error;
};

template <class... Parts>
[[gnu::always_inline]] inline std::string join(const Parts&... parts) {
  return joined_text({parts...});
}

template <class E = Error, class Op, class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Op& op, const Parts&... parts) {
  fail_with<E>({op, parts...});
}

}  // namespace reel::detail
