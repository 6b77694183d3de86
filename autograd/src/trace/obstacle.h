// What a function has done that a graph of it would miss.
//
// A tracer only notes an obstacle, and its user decides what follows. At `x.item()`, for example,
// `compile` runs the function eagerly, `scan` runs a plain loop, and an export is refused.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>
#include <string>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct Obstacle {
  enum class Kind : uint8_t {
    host_read,         // host code has seen the elements of a tensor
    host_state,        // an op has done work on the host that no program can repeat
    custom_op,         // a user's own code, which no program may call, has computed a tensor
    bad_values,        // a kernel has refused its values, and the function may have caught that
    escaping_tensor,   // a computed tensor is kept outside of the results and the Variables
    lasting_variable,  // a Variable that the function has made outlives it
    unsupported,       // the user of the trace has no way to express something in it
  };

  /// Whether the function may be free of it on its next call. A function may build a table on its
  /// first call and reuse it later, so a tensor that escapes once proves nothing.
  [[nodiscard]] bool may_pass() const {
    return kind == Kind::bad_values || kind == Kind::escaping_tensor ||
           kind == Kind::lasting_variable;
  }
  /// A clause that follows "because".
  [[nodiscard]] std::string text() const;

  Kind kind;
  std::string op = {};      // the name of the op, or "it" for the function
  std::string action = {};  // what that has done, where the kind does not say
};

inline Obstacle unsupported(std::string action) {
  return {Obstacle::Kind::unsupported, "it", std::move(action)};
}

}  // namespace reel::detail

REEL_INTERNAL_END
