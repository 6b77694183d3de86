// The way of a call into the recordings of a compiled function.
#pragma once

#include <reel/detail/flat_call.h>

#include <memory>
#include <string>

namespace reel::detail {

/// Those of one function.
class Recordings;

enum class Lookup : uint8_t { replayed, eager, unknown };

std::shared_ptr<Recordings> make_recordings(bool strict, bool branches);
[[nodiscard]] Lookup replay(Recordings& recordings, const FlatCall& call, FlatResults& results);
/// Makes a recording for the calls that follow, and this call too unless that must be eager.
[[nodiscard]] Lookup record(Recordings& recordings, const FlatCall& call, const FlatBody& body,
                            FlatResults& results);
std::string explain(Recordings& recordings);

/// A Variable goes in as its value where that is all that the function can take.
template <class F, class... A>
concept TakesValues =
    (std::same_as<std::remove_cvref_t<A>, Variable> || ...) &&
    requires(F f) { std::function{f}; } &&
    std::invocable<
        F&, std::conditional_t<std::same_as<std::remove_cvref_t<A>, Variable>, Tensor, A>...>;

template <class A>
decltype(auto) as_value(A&& argument) {
  if constexpr (std::same_as<std::remove_cvref_t<A>, Variable>) {
    return argument.value();
  } else {
    return std::forward<A>(argument);
  }
}

template <class... T>
inline constexpr char tag_of_types = 0;

template <class R, class F, class... A>
R call_compiled(Recordings& recordings, F& f, A&&... arguments) {
  if constexpr (TakesValues<F, A...>) {
    return call_compiled<R>(recordings, f, as_value(std::forward<A>(arguments))...);
  } else {
    FlatCall call{&tag_of_types<std::remove_cvref_t<A>...>};
    call.tensors.reserve(8);
    (flatten_argument(call, arguments), ...);
    if (!is_result<R>) call.obstacle = "it returns something other than tensors";
    FlatResults results;
    Lookup lookup = replay(recordings, call, results);
    if constexpr (is_result<R>) {
      if (lookup == Lookup::unknown)
        lookup = record(recordings, call, body_of<R, F, A...>(f, arguments...), results);
      if (lookup != Lookup::eager) return rebuilt<R>(results);
    }
    return std::invoke(f, std::forward<A>(arguments)...);
  }
}

}  // namespace reel::detail
