// The modes of the calling thread.
#pragma once

#include <cstdint>
#include <utility>

namespace reel::detail {

class Observer;
class Overlay;
class Timings;

struct ThreadModes {
  bool recording = true;  // false under NoGrad
  bool widening = false;  // in gradcheck: an f32 tensor that meets an f64 one is promoted
  Observer* observer = nullptr;
  Timings* timings = nullptr;  // of a Profiler
  Overlay* overlay = nullptr;
  uint64_t sequence = 0;  // of the newest tape entry
};

inline constinit thread_local ThreadModes modes;

/// Gives a variable another value until the end of the scope.
template <class T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace reel::detail
