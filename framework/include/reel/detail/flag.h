// A switch that steers host code, such as training mode. Observers see its use.
#pragma once

#include <reel/detail/visibility.h>

#include <atomic>
#include <cstdint>
#include <memory>

REEL_API_BEGIN

namespace reel::detail {

class Flag {
 public:
  /// Outlives the flag, which is how a recording learns what has become of the flag's owner.
  struct State {
    std::atomic<bool> value;
    std::atomic<uint32_t> version = 0;  // counts the calls of `outdate`
    std::atomic<bool> has_ended = false;
  };

  explicit Flag(bool value) : state_(std::make_shared<State>(value)) {}
  /// An owner that moves may be replaced where it stood, so a move outdates both sides.
  Flag(Flag&& other) noexcept : state_(std::move(other.state_)) { outdate(); }
  Flag& operator=(Flag&& other) noexcept;
  ~Flag();

  [[nodiscard]] bool get() const;
  void set(bool value) const;
  /// Ends every recording that has used this flag.
  void outdate() const noexcept;
  /// Access that no observer sees.
  [[nodiscard]] const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;  // null once it has been moved from
};

}  // namespace reel::detail

REEL_API_END
