// Turns a call of a compiled or mapped function, whatever its C++ types, into flat lists and back.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/functional.h>
#include <reel/reductions.h>
#include <reel/variable.h>

#include <bit>
#include <functional>
#include <string_view>
#include <tuple>

namespace reel::detail {

/// The arguments of a call.
struct FlatCall {
  const void* types;  // differs with the C++ types of the arguments
  PooledList<const Tensor*> tensors = {};
  PooledList<int64_t> words = {};  // all that is compared by value
  std::vector<Variable> variables = {};
  const char* obstacle = nullptr;  // why no call with these types can be recorded
};

/// The results of a call.
struct FlatResults {
  PooledList<Tensor> tensors;
  PooledList<size_t> lengths;  // of the lists among them
  size_t next_tensor = 0, next_length = 0;
  bool has_returned = false;  // so that an exception is not the function's own
};

/// What a traced function is given in place of a call's `tensors` and `variables`.
struct StandIns {
  const Tensor* tensors;
  const Variable* variables;
};

/// Runs the function. False if it has changed an argument.
using FlatBody = std::function<bool(StandIns next, FlatResults& results)>;

template <class T>
concept PlainArgument = Number<T> || std::is_enum_v<T> || std::same_as<T, Shape> ||
                        std::same_as<T, Device> || std::convertible_to<T, std::string_view>;

template <class T>
void flatten_argument(FlatCall& call, const T& argument) {
  if constexpr (std::same_as<T, Tensor>) {
    call.tensors.push_back(&argument);
  } else if constexpr (std::same_as<T, Variable>) {
    call.words.push_back(reinterpret_cast<intptr_t>(argument.id()));
    call.variables.push_back(argument);
  } else if constexpr (std::floating_point<T>) {
    call.words.push_back(std::bit_cast<int64_t>(static_cast<double>(argument)));
  } else if constexpr (Number<T> || std::is_enum_v<T>) {
    call.words.push_back(static_cast<int64_t>(argument));
  } else if constexpr (std::same_as<T, Device>) {
    call.words.push_back(argument.index);
  } else if constexpr (std::convertible_to<T, std::string_view> &&
                       !std::same_as<T, std::string_view>) {
    flatten_argument(call, std::string_view(argument));
  } else if constexpr (PlainArgument<T> || std::same_as<T, Tensors> ||
                       std::same_as<T, std::vector<Variable>>) {
    call.words.push_back(static_cast<int64_t>(argument.size()));
    for (const auto& each : argument) flatten_argument(call, each);
  } else {
    call.obstacle =
        "an argument is no tensor, Variable, list of those, number, enum, Shape or string";
  }
}

/// Whether both hold the same elements under the same tape entries, or name the same cells.
bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b);
bool are_identical(std::span<const Variable> a, std::span<const Variable> b);

/// What a traced function is given for one argument. One that holds no handles goes in itself.
template <class A, class T = std::remove_cvref_t<A>>
class StandIn {
 public:
  StandIn(A&& given, StandIns& /*next*/) : given_(given) {}
  A&& get() { return static_cast<A&&>(given_); }
  bool is_unchanged() { return true; }

 private:
  std::remove_reference_t<A>& given_;
};

template <class T>
concept Handle = std::same_as<T, Tensor> || std::same_as<T, Variable>;
template <class T>
concept Handles = Handle<T> || std::same_as<T, Tensors> || std::same_as<T, std::vector<Variable>>;

template <class A, Handles T>
class StandIn<A, T> {
  using Element = typename std::conditional_t<Handle<T>, std::vector<T>, T>::value_type;

 public:
  StandIn(A&& given, StandIns& next) : given_(given) {
    const Element*& first = std::get<const Element*&>(std::tie(next.tensors, next.variables));
    size_t count = 1;
    if constexpr (!Handle<T>) count = given.size();
    before_ = {std::exchange(first, first + count), count};
    copies_.assign(before_.begin(), before_.end());
  }

  A&& get() {
    if constexpr (Handle<T>) return static_cast<A&&>(copies_[0]);
    if constexpr (!Handle<T>) return static_cast<A&&>(copies_);
  }

  /// Whether the function has left it as it was. If not, the caller gets the change.
  bool is_unchanged() {
    if constexpr (std::same_as<A, T&>) {
      if (are_identical(copies_, before_)) return true;
      given_ = get();
      return false;
    }
    return true;
  }

 private:
  std::remove_reference_t<A>& given_;
  std::span<const Element> before_;
  std::vector<Element> copies_;
};

template <class R>
inline constexpr bool is_result =
    std::is_void_v<R> || std::same_as<R, Tensor> || std::same_as<R, Tensors> ||
    std::same_as<R, ValueAndDerivative> || std::same_as<R, ValueAndDerivatives> ||
    std::same_as<R, ValuesAndIndices>;
template <class... T>
inline constexpr bool is_result<std::tuple<T...>> = (is_result<T> && ...);
template <class A, class B>
inline constexpr bool is_result<std::pair<A, B>> = is_result<A> && is_result<B>;

/// Calls `f` with each Tensor and Tensors in a result.
template <class R>
void each_part(R& result, const auto& f) {
  if constexpr (std::same_as<R, Tensor> || std::same_as<R, Tensors>) {
    f(result);
  } else if constexpr (std::is_aggregate_v<R>) {
    auto& [first, second] = result;
    each_part(first, f);
    each_part(second, f);
  } else {
    std::apply([&](auto&... parts) { (each_part(parts, f), ...); }, result);
  }
}

void put(FlatResults& results, const Tensor& part);
void put(FlatResults& results, const Tensors& part);
inline void take(FlatResults& results, Tensor& part) {
  part = std::move(results.tensors[results.next_tensor++]);
}
void take(FlatResults& results, Tensors& part);

template <class R>
R rebuilt(FlatResults& results) {
  if constexpr (!std::is_void_v<R>) {
    R result;
    each_part(result, [&](auto& part) { take(results, part); });
    return result;
  }
}

template <class R, class F, class... A>
FlatBody body_of(F& f, std::remove_reference_t<A>&... arguments) {
  return [&](StandIns next [[maybe_unused]], FlatResults& results) {
    std::tuple<StandIn<A>...> stand_ins{StandIn<A>(static_cast<A&&>(arguments), next)...};
    return std::apply(
        [&](auto&... each) {
          if constexpr (std::is_void_v<R>) {
            std::invoke(f, each.get()...);
          } else {
            R result = std::invoke(f, each.get()...);
            results.has_returned = true;
            each_part(result, [&](const auto& part) { put(results, part); });
          }
          return (each.is_unchanged() & ... & 1) != 0;
        },
        stand_ins);
  };
}

}  // namespace reel::detail
