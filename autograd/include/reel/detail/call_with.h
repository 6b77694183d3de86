// Calls a module or a function of any number of tensors with a list of them.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/flat_call.h>
#include <reel/detail/visibility.h>

REEL_API_BEGIN

namespace reel::detail {

/// Calls `f`, and lists the tensors that it returns.
template <class F, class... A>
Tensors results_of(F& f, const A&... arguments) {
  using Result = std::remove_cvref_t<std::invoke_result_t<F&, const A&...>>;
  if constexpr (std::convertible_to<Result, Tensor>) {
    return {Tensor(f(arguments...))};
  } else {
    FlatResults parts;
    invoke_into<Result>(parts, f, arguments...);
    return {parts.tensors.begin(), parts.tensors.end()};
  }
}

/// Calls `f` with as many arguments as the list has, or else with the list. A model with named
/// inputs and outputs has an `all_outputs_of` of its own.
template <class F, class... Taken>
Tensors call_with(const char* op, F& f, const Tensors& list, const Taken&... taken) {
  constexpr size_t count = sizeof...(Taken), most = 12;
  if constexpr (requires { all_outputs_of(op, f, list); }) {
    return all_outputs_of(op, f, list);
  } else {
    if constexpr (std::invocable<F&, const Taken&...>) {
      if (list.size() == count) return results_of(f, taken...);
    }
    if constexpr (count == 0 && !std::invocable<F&, const Tensor&>) {
      if constexpr (std::invocable<F&, const Tensors&>) return results_of(f, list);
    }
    if constexpr (count < most) {
      if (list.size() > count) return call_with(op, f, list, taken..., list[count]);
    }
    fail(op, "the function does not take ", list.size(), " tensors");
  }
}

}  // namespace reel::detail

REEL_API_END
