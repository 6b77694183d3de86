// Runs a function of one sample on a batch.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/detail/visibility.h>

#include <memory>

REEL_API_BEGIN

namespace reel {

/// How `vmap` takes its batch.
struct VmapOptions {
  int axis = 0;       ///< of each argument; results have the batch first
  int64_t chunk = 0;  ///< samples at a time, to bound memory; 0 is all. It changes random draws.
};

namespace detail {

void call_mapped(const FlatCall& call, const FlatBody& body, VmapOptions options,
                 FlatResults& results);

/// A Variable is mapped as its value.
template <class A>
decltype(auto) as_mapped(const A& argument) {
  if constexpr (std::same_as<A, Variable>) {
    return argument.value();
  } else if constexpr (std::same_as<A, std::vector<Variable>>) {
    return Tensors(argument.begin(), argument.end());
  } else {
    return argument;
  }
}

template <class A>
using AsMapped = std::remove_cvref_t<decltype(as_mapped(std::declval<const A&>()))>;

template <class F, class... A>
auto map_call(F& f, VmapOptions options, const A&... arguments) {
  using R = std::remove_cvref_t<std::invoke_result_t<F&, const A&...>>;
  static_assert(
      is_result<R>,
      "vmap: the function must return a Tensor, Tensors, or a pair, a tuple or a struct of them");
  FlatCall call{};
  (flatten_argument(call, arguments), ...);
  FlatResults results;
  call_mapped(call, body_of<R, F, const A&...>(f, arguments...), options, results);
  return rebuilt<R>(results);
}

}  // namespace detail

/// A function of one sample that takes batches, as made by `vmap`. Copies share the function.
template <class F>
class Mapped {
 public:
  /// As `vmap`.
  explicit Mapped(F function, VmapOptions options = {})
      : function_(std::make_shared<F>(std::move(function))), options_(options) {}

  /// The results of all samples, stacked.
  template <class... A>
    requires std::invocable<F&, const detail::AsMapped<A>&...>
  [[nodiscard]] auto operator()(const A&... arguments) const {
    return detail::map_call(*function_, options_, detail::as_mapped(arguments)...);
  }

 private:
  std::shared_ptr<F> function_;
  VmapOptions options_;
};

/// Calls `f`, written for one sample, on a batch: `f` runs once, and so does each kernel. All
/// tensor arguments are mapped; other arguments, and whatever `f` captures, are shared. `f` returns
/// a Tensor, Tensors, or a pair, a tuple or a struct of them. With a model's parameters captured,
///
///     vmap([&](const Tensor& x, const Tensor& y) { return grad(loss(net(x), y), parameters); })
///
/// gives per-sample gradients. Each sample makes its own random draws.
///
/// At a plain `if` or `while` on a mapped value, the samples that agree go on together, and `f`
/// runs again for those that leave the path. A sample for which `f` reads a number on the host, as
/// `minimize` does, runs alone. So the results are those of a loop, for any `f` with no side
/// effect. Keeping a mapped value in a Variable, or anywhere else, throws.
template <class F>
[[nodiscard]] Mapped<F> vmap(F f, VmapOptions options = {}) {
  return Mapped<F>(std::move(f), options);
}

}  // namespace reel

REEL_API_END
