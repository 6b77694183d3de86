// Checks of the numbers in option structs, and of saved state.
#pragma once

#include <reel/internal/checks.h>
#include <reel/state_dict.h>

#include <cmath>

namespace reel::detail {

inline void require_at_least_zero(const char* op, const char* name, double value) {
  if (!(value >= 0) || std::isinf(value))
    fail(op, name, " must be finite and at least 0, got ", value);
}

inline void require_positive(const char* op, const char* name, double value) {
  if (!(value > 0) || std::isinf(value)) fail(op, name, " must be finite and above 0, got ", value);
}

/// Strictly between 0 and 1.
inline void require_fraction(const char* op, const char* name, double value) {
  if (!(value > 0 && value < 1)) fail(op, name, " must lie between 0 and 1, got ", value);
}

inline const Tensor& entry_named(const StateDict& state, const std::string& name) {
  const auto found = state.find(name);
  if (found == state.end() || !found->second.defined()) {
    fail("load_state_dict", "the state has no \"", name, "\"; it is of another kind or size");
  }
  return found->second;
}

template <Number T = double>
T number_named(const StateDict& state, const std::string& name) {
  const Tensor& value = entry_named(state, name);
  require_shape("load_state_dict", join("\"", name, "\"").c_str(), value, {});
  return value.item<T>();
}

}  // namespace reel::detail
