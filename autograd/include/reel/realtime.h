// Calls with a deadline, as in an audio callback or a control loop.
#pragma once

#include <reel/detail/call_with.h>
#include <reel/detail/visibility.h>

#include <memory>
#include <span>

REEL_API_BEGIN

namespace reel {

/// One recording with all its memory, for one thread at a time. `realtime` makes it.
class Realtime {
 public:
  /// Does what `realtime` does, for a function of a list.
  Realtime(const detail::ListFunction& f, const Tensors& examples);
  /// The calls of one that has been moved from return false.
  Realtime(Realtime&& other) noexcept;
  /// No call of either may be running.
  Realtime& operator=(Realtime&& other) noexcept;
  ~Realtime();

  /// Reads and writes the caller's f32 numbers, in row-major order. An output may be the memory of
  /// an input. On any thread and from the first call, it never records, allocates, locks, calls the
  /// system or wakes a worker. It returns false, and changes nothing, if a size is wrong or a check
  /// in `f` fails.
  bool operator()(std::initializer_list<std::span<const float>> inputs,
                  std::initializer_list<std::span<float>> outputs) noexcept;
  /// Takes the present values of the Variables that `f` only reads. It may run on another thread
  /// than the calls, each of which sees all old values or all new ones, and never waits.
  void refresh();
  /// Puts the Variables that `f` writes back to their first values, under the rules of a call.
  void reset() noexcept;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Records `f` now, with its own copy of each Variable and of the generator. It takes what
/// `save_source` takes, but its arguments and results must be f32. `f` is not kept.
template <class F>
[[nodiscard]] Realtime realtime(F&& f, const Tensors& examples) {
  return {[&](const Tensors& list) { return detail::call_with("realtime", f, list); }, examples};
}

}  // namespace reel

REEL_API_END
