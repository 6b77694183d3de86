// Loops whose step is recorded once, and calls that are computed again for their gradients.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/detail/visibility.h>

#include <limits>
#include <memory>

REEL_API_BEGIN

namespace reel {

/// How `scan` goes through its rows.
struct ScanOptions {
  bool reverse =
      false;  ///< from the last row of `xs` to the first; `ys` stays in the order of `xs`
};

/// When `while_loop` gives up.
struct WhileOptions {
  /// After so many, the loop ends as if the condition had failed.
  int64_t max_iterations = std::numeric_limits<int64_t>::max();
};

namespace detail {

using ListCondition = std::function<Tensor(const Tensors&)>;

Tensors call_while(const ListCondition& condition, const ListFunction& step, Tensors start,
                   WhileOptions options);

/// What goes into an iteration of a loop, or comes out of it; or the same with the rows of all
/// iterations.
struct Carried {
  Tensors carries, rows;
};
using Step = std::function<Carried(const Carried&)>;

Carried call_scan(const Step& step, Carried start, ScanOptions options);
/// A result that is one of the `arguments` is handed back as it is.
void call_recomputed(const std::function<void(FlatResults&)>& f, const Tensors& arguments,
                     FlatResults& results);

template <class T>
concept TensorsLike =
    std::convertible_to<T, Tensor> || std::convertible_to<std::ranges::range_value_t<T>, Tensor>;

/// A Variable counts as its value.
template <class T>
using TensorOrList = std::conditional_t<std::convertible_to<T, Tensor>, Tensor, Tensors>;

template <class T>
Tensors as_list(const T& x) {
  if constexpr (std::convertible_to<T, Tensor>) {
    return {Tensor(x)};
  } else {
    return Tensors(x.begin(), x.end());
  }
}

template <class T>
TensorOrList<T> from_list(const Tensors& list) {
  if constexpr (std::convertible_to<T, Tensor>) {
    return list[0];
  } else {
    return list;
  }
}

}  // namespace detail

/// `std::tie(carry, y) = step(carry, x)` for each row x of `xs`; returns the last carry and the
/// stacked y. The carry, `xs` and y are each a Tensor or Tensors, and y may be undefined.
///
/// The step is called twice. If it does the same both times, its recording serves for all rows, so
/// the program does not grow with the length, inside `compile` too. Otherwise the loop is a plain
/// one. Captured Variables get their gradients, which are computed from the carries of each
/// iteration. A step that cannot be recorded, such as one that reads a value on the host, runs as a
/// plain loop.
template <class F, class Carry = Tensors, class Xs = Tensors>
[[nodiscard]] auto scan(F step, const Carry& start, const Xs& xs, ScanOptions options = {}) {
  using namespace detail;
  static_assert(TensorsLike<Carry> && TensorsLike<Xs>,
                "scan: the start and xs must each be a Tensor or Tensors");
  using Result = std::invoke_result_t<F&, const TensorOrList<Carry>&, const TensorOrList<Xs>&>;
  static_assert(
      requires { std::tuple_size<Result>::value; },
      "scan: the step must return a pair of the next carry and y");
  using Y = std::remove_cvref_t<std::tuple_element_t<1, Result>>;
  using Whole = std::conditional_t<std::same_as<Result, std::tuple<TensorOrList<Carry>, Y>>,
                                   std::tuple<TensorOrList<Carry>, TensorOrList<Y>>,
                                   std::pair<TensorOrList<Carry>, TensorOrList<Y>>>;
  const auto on_lists = [&](const Carried& given) {
    const TensorOrList<Carry> carry = from_list<Carry>(given.carries);
    const TensorOrList<Xs> x = from_list<Xs>(given.rows);
    const Result result = step(carry, x);
    return Carried{as_list<TensorOrList<Carry>>(std::get<0>(result)), as_list(std::get<1>(result))};
  };
  const Carried last = call_scan(on_lists, {as_list(start), as_list(xs)}, options);
  return Whole(from_list<Carry>(last.carries), from_list<Y>(last.rows));
}

/// `while (condition(carry)) carry = step(carry);` for a carry that is a Tensor or Tensors.
///
/// Both functions are recorded as a `scan`'s step is, so the loop is one program whatever its
/// length. Under `vmap` each sample stops by itself, and then neither changes nor throws.
/// Derivatives are of any order, in both modes, and their memory follows the iterations that ran. A
/// condition that gives a C++ `bool` makes it a plain loop.
template <class Condition, class Step, class Carry = Tensors>
[[nodiscard]] detail::TensorOrList<Carry> while_loop(Condition condition, Step step,
                                                     const Carry& start,
                                                     WhileOptions options = {}) {
  using namespace detail;
  static_assert(TensorsLike<Carry>, "while_loop: the start must be a Tensor or Tensors");
  using Value = TensorOrList<Carry>;
  if constexpr (std::is_arithmetic_v<std::invoke_result_t<Condition&, const Value&>>) {
    Value carry = from_list<Carry>(as_list(start));
    for (int64_t k = 0; k < options.max_iterations && condition(std::as_const(carry)); ++k)
      carry = step(std::as_const(carry));
    return carry;
  } else {
    const auto holds = [&](const Tensors& list) -> Tensor {
      const Value carry = from_list<Carry>(list);
      return condition(carry);
    };
    const auto next = [&](const Tensors& list) {
      const Value carry = from_list<Carry>(list);
      return as_list<Value>(step(carry));
    };
    return from_list<Carry>(call_while(holds, next, as_list(start), options));
  }
}

/// A function that saves nothing between its inputs and its results, as made by `checkpoint`.
/// Copies share the function.
template <class F>
class Recomputed {
 public:
  /// As `checkpoint`.
  explicit Recomputed(F function) : function_(std::make_shared<F>(std::move(function))) {}

  /// The result and the effects of the function.
  template <class... A>
    requires std::invocable<F&, const A&...>
  auto operator()(const A&... arguments) const {
    using R = std::remove_cvref_t<std::invoke_result_t<F&, const A&...>>;
    static_assert(
        detail::is_result<R> && !std::is_void_v<R>,
        "checkpoint: the function must return a Tensor, Tensors, or a pair or tuple of them");
    detail::FlatResults results;
    const auto call = [&](detail::FlatResults& flat) {
      R result = std::invoke(*function_, arguments...);
      detail::each_part(result, [&](const auto& part) { detail::put(flat, part); });
    };
    Tensors given;
    [[maybe_unused]] const auto note = [&]<class T>(const T& argument) {
      if constexpr (std::same_as<T, Tensor>) given.push_back(argument);
      if constexpr (std::same_as<T, Tensors>)
        given.insert(given.end(), argument.begin(), argument.end());
    };
    (note(arguments), ...);
    detail::call_recomputed(call, given, results);
    return detail::rebuilt<R>(results);
  }

 private:
  std::shared_ptr<F> function_;
};

/// Calls `f`, keeps only its inputs, and computes the rest again in the backward pass, with the
/// same random draws and branches and no second side effect. Captured Variables get their
/// gradients. What `f` refers to need not outlive the call. A module goes in as `std::ref(net)`. If
/// `f` calls a custom op, all is kept as usual.
template <class F>
[[nodiscard]] Recomputed<F> checkpoint(F f) {
  return Recomputed<F>(std::move(f));
}

}  // namespace reel

REEL_API_END
