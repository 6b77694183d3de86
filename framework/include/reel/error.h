// The exceptions that reel throws.
#pragma once

#include <reel/detail/visibility.h>

#include <stdexcept>
#include <string>

REEL_API_BEGIN

namespace reel {

/// Everything the library throws. The message names the op, what it got and what it needs.
class Error : public std::runtime_error {
 public:
  /// A message may quote a file, so its control characters but for line breaks are spelled out, as
  /// in `\x1b`. It is safe to print on a terminal.
  explicit Error(const std::string& message);
};

/// The values, not the call, are at fault (a singular matrix). A line search backs off from it.
class NumericalError : public Error {
 public:
  using Error::Error;
};

/// The memory for a tensor could not be had, on the CPU or on a GPU. A smaller batch may fit.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace reel

REEL_API_END
