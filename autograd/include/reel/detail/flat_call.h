// Turns a call of a compiled or mapped function, whatever its C++ types, into flat lists and back.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/detail/visibility.h>
#include <reel/functional.h>
#include <reel/reductions.h>
#include <reel/variable.h>

#include <bit>
#include <functional>
#include <string_view>
#include <tuple>

REEL_API_BEGIN

namespace reel::detail {

using ListFunction = std::function<Tensors(const Tensors&)>;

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

/// Converts to the type of any member of a struct, which lets its members be counted.
struct AnyMember {
  template <class T>
    requires std::is_class_v<T> && (!std::same_as<T, Variable>)
  operator T() const;
};

template <class R, class... Members>
constexpr size_t member_count() {
  if constexpr (sizeof...(Members) <= 12 && requires { R{Members{}..., AnyMember{}}; }) {
    return member_count<R, Members..., AnyMember>();
  } else {
    // A member that is no class ends the count early, and an int would still find a place there.
    return requires { R{Members{}..., {}}; } ? 0 : sizeof...(Members);
  }
}

template <class R>
concept TupleLike = requires { std::tuple_size<R>::value; };
template <class R>
concept PlainStruct = std::is_class_v<R> && std::is_aggregate_v<R> && !TupleLike<R> &&
                      member_count<R>() > 0 && member_count<R>() <= 12;

/// References to the members of a pair, a tuple, an array or a struct.
template <class R>
auto members_of(R& whole) {
  if constexpr (TupleLike<R>) {
    return std::apply([](auto&... parts) { return std::tie(parts...); }, whole);
#define REEL_MEMBERS(count, ...)                   \
  }                                                \
  else if constexpr (member_count<R>() == count) { \
    auto& [__VA_ARGS__] = whole;                   \
    return std::tie(__VA_ARGS__);
    // clang-format off
    REEL_MEMBERS(1, a)
    REEL_MEMBERS(2, a, b)
    REEL_MEMBERS(3, a, b, c)
    REEL_MEMBERS(4, a, b, c, d)
    REEL_MEMBERS(5, a, b, c, d, e)
    REEL_MEMBERS(6, a, b, c, d, e, f)
    REEL_MEMBERS(7, a, b, c, d, e, f, g)
    REEL_MEMBERS(8, a, b, c, d, e, f, g, h)
    REEL_MEMBERS(9, a, b, c, d, e, f, g, h, i)
    REEL_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
    REEL_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
    REEL_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
    // clang-format on
#undef REEL_MEMBERS
  }
}

template <class R>
constexpr bool holds_only_tensors() {
  if constexpr (std::same_as<R, Tensor> || std::same_as<R, Tensors>) {
    return true;
  } else if constexpr (std::is_class_v<R> && !std::is_const_v<R> && std::default_initializable<R> &&
                       (TupleLike<R> || PlainStruct<R>)) {
    using Members = decltype(members_of(std::declval<R&>()));
    return []<class... T>(std::tuple<T&...>* /*members*/) {
      return (holds_only_tensors<T>() && ...);
    }(static_cast<Members*>(nullptr));
  } else {
    return false;
  }
}

/// Whether a transform can take it as a function's result: nothing, a Tensor, Tensors, or a pair,
/// a tuple or a struct of up to 12 such results.
template <class R>
inline constexpr bool is_result = std::is_void_v<R> || holds_only_tensors<R>();

/// Calls `f` with each Tensor and Tensors in a result.
template <class R>
void each_part(R& result, const auto& f) {
  if constexpr (std::same_as<R, Tensor> || std::same_as<R, Tensors>) {
    f(result);
  } else {
    std::apply([&](auto&... parts) { (each_part(parts, f), ...); }, members_of(result));
  }
}

void put(FlatResults& results, Tensor part);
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

/// Calls `f`, and lists what it returns.
template <class R, class F, class... A>
void invoke_into(FlatResults& results, F& f, A&&... arguments) {
  if constexpr (std::is_void_v<R>) {
    std::invoke(f, std::forward<A>(arguments)...);
  } else {
    R result = std::invoke(f, std::forward<A>(arguments)...);
    results.has_returned = true;
    each_part(result, [&](auto& part) { put(results, std::move(part)); });
  }
}

template <class R, class F, class... A>
FlatBody body_of(F& f, std::remove_reference_t<A>&... arguments) {
  return [&](StandIns next [[maybe_unused]], FlatResults& results) {
    std::tuple<StandIn<A>...> stand_ins{StandIn<A>(static_cast<A&&>(arguments), next)...};
    return std::apply(
        [&](auto&... each) {
          invoke_into<R>(results, f, each.get()...);
          return (each.is_unchanged() & ... & 1) != 0;
        },
        stand_ins);
  };
}

}  // namespace reel::detail

REEL_API_END
