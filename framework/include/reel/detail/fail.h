// Throws errors of the one form "op: cause". The text is built only on failure.
#pragma once

#include <reel/detail/scalar.h>
#include <reel/device.h>
#include <reel/error.h>
#include <reel/shape.h>

#include <string>
#include <string_view>

namespace reel::detail {

void append(std::string& text, std::string_view part);
void append(std::string& text, Scalar number);
void append(std::string& text, const Shape& shape);
void append(std::string& text, DType dtype);
void append(std::string& text, Device device);
void append(std::string& text, Number auto number) { append(text, Scalar(number)); }

/// The one failure that says nothing about a call's arguments.
struct OutOfMemory : Error {
  using Error::Error;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class E = Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw E(join(op, ": ", parts...));
}

}  // namespace reel::detail
