// The exceptions that reel throws.
#pragma once

#include <stdexcept>

namespace reel {

/// Everything the library throws. The message names the op, what it got and what it needs.
class Error : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// The values, not the call, are at fault (a singular matrix). A line search backs off from it.
class NumericalError : public Error {
 public:
  using Error::Error;
};

}  // namespace reel
