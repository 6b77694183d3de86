// The modes of the calling thread.
#pragma once

#include <cstdint>
#include <utility>

namespace reel::detail {

class HandleLog;
class Observer;
class Overlay;
class Postponed;
class Timings;

/// Each member has one job.
struct ThreadModes {
  bool taping = true;              // false under NoGrad
  bool widening = false;           // in gradcheck: see `widens`
  bool skips_init = false;         // under nn::NoInit
  Observer* observer = nullptr;    // is told of each op and read
  Overlay* overlay = nullptr;      // keeps writes to cells provisional
  Postponed* postponed = nullptr;  // puts off the kernels whose results go to cells
  HandleLog* handles = nullptr;    // learns which handles a function captures
  Timings* timings = nullptr;      // of a Profiler
  uint64_t sequence = 0;           // of the newest tape entry
};
inline constinit thread_local ThreadModes modes;

/// Whether each op must go through `apply`, with no shortcut and no compiled program in its place.
inline bool is_inspected() { return modes.observer || modes.widening; }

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
