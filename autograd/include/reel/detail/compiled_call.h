// Turns a call of a compiled function, whatever its C++ types, into flat lists and back.
#pragma once

#include <reel/detail/blocks.h>
#include <reel/functional.h>
#include <reel/reductions.h>
#include <reel/variable.h>

#include <bit>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

namespace reel::detail {

/// The arguments of a call.
struct CallSignature {
  const void* types;  // differs with the C++ types of the arguments
  PooledList<const Tensor*> tensors = {};
  PooledList<int64_t> words = {};  // all that is compared by value
  std::vector<Variable> variables = {};
  const char* obstacle = nullptr;  // why no call with these types can be recorded
};

/// The results of a call.
struct CallResults {
  PooledList<Tensor> tensors;
  PooledList<size_t> lengths;  // of the lists among them
  size_t next_tensor = 0, next_length = 0;
  bool has_returned = false;  // so that an exception is not the function's own
};

/// Runs the function on stand-ins for its tensor arguments. False if it has changed one.
using RecordedBody = std::function<bool(const Tensor* stand_ins, CallResults& results)>;

class RecordingCache;

/// A handle to the recordings of one function.
class Recordings {
 public:
  enum class Outcome : uint8_t { replayed, eager, unknown };

  explicit Recordings(bool strict);
  [[nodiscard]] Outcome replay(const CallSignature& call, CallResults& results) const;
  /// Makes the call, and a recording for the calls that follow.
  void record(const CallSignature& call, const RecordedBody& body, CallResults& results) const;
  [[nodiscard]] std::string explain() const;

 private:
  std::shared_ptr<RecordingCache> cache_;
};

template <class T>
concept PlainArgument = Number<T> || std::is_enum_v<T> || std::same_as<T, Shape> ||
                        std::same_as<T, Device> || std::convertible_to<T, std::string_view>;

template <class T>
void describe(CallSignature& call, const T& argument) {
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
    describe(call, std::string_view(argument));
  } else if constexpr (PlainArgument<T> || std::same_as<T, Tensors> ||
                       std::same_as<T, std::vector<Variable>>) {
    call.words.push_back(static_cast<int64_t>(argument.size()));
    for (const auto& each : argument) describe(call, each);
  } else {
    call.obstacle =
        "an argument is no tensor, Variable, list of those, number, enum, Shape or string";
  }
}

/// Whether both hold the same elements under the same tape entries.
bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b);

/// What the function is given for an argument while it is recorded.
template <class A, class T = std::remove_cvref_t<A>>
class StandIn {
 public:
  static constexpr bool holds_tensors = std::same_as<T, Tensor> || std::same_as<T, Tensors>;

  StandIn(A&& given, const Tensor*& next) : given_(given), first_(next) {
    if constexpr (std::same_as<T, Tensor>) tensors_ = {*next++};
    if constexpr (std::same_as<T, Tensors>) tensors_.assign(first_, next += given.size());
  }

  A&& get() {
    if constexpr (std::same_as<T, Tensor>) return static_cast<A&&>(tensors_[0]);
    if constexpr (std::same_as<T, Tensors>) return static_cast<A&&>(tensors_);
    if constexpr (!holds_tensors) return static_cast<A&&>(given_);
  }

  /// Whether the function has left it as it was. If not, the caller gets the change.
  bool is_unchanged() {
    if constexpr (holds_tensors && std::same_as<A, T&>) {
      CallSignature before{};
      describe(before, given_);
      if (are_identical(tensors_, {first_, before.tensors.size()})) return true;
      given_ = get();
      return false;
    }
    return true;
  }

 private:
  std::remove_reference_t<A>& given_;
  const Tensor* first_;
  Tensors tensors_;
};

template <class R>
inline constexpr bool is_result =
    std::is_void_v<R> || std::same_as<R, Tensor> || std::same_as<R, Tensors> ||
    std::same_as<R, ValueAndDerivative> || std::same_as<R, ValuesAndIndices>;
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
    f(first);
    f(second);
  } else {
    std::apply([&](auto&... parts) { (each_part(parts, f), ...); }, result);
  }
}

void put(CallResults& results, const Tensor& part);
void put(CallResults& results, const Tensors& part);
inline void take(CallResults& results, Tensor& part) {
  part = std::move(results.tensors[results.next_tensor++]);
}
void take(CallResults& results, Tensors& part);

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
RecordedBody body_of(F& f, std::remove_reference_t<A>&... arguments) {
  return [&](const Tensor* next [[maybe_unused]], CallResults& results) {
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

template <class R, class F, class... A>
R call_compiled(const Recordings& recordings, F& f, A&&... arguments) {
  if constexpr (TakesValues<F, A...>) {
    return call_compiled<R>(recordings, f, as_value(std::forward<A>(arguments))...);
  } else {
    CallSignature call{&tag_of_types<std::remove_cvref_t<A>...>};
    call.tensors.reserve(8);
    (describe(call, arguments), ...);
    if (!is_result<R>) call.obstacle = "it returns something other than tensors";
    CallResults results;
    const Recordings::Outcome outcome = recordings.replay(call, results);
    if constexpr (is_result<R>) {
      if (outcome == Recordings::Outcome::unknown) {
        recordings.record(call, body_of<R, F, A...>(f, arguments...), results);
      }
      if (outcome != Recordings::Outcome::eager) {
        if constexpr (std::is_void_v<R>) {
          return;
        } else {
          R result;
          each_part(result, [&](auto& part) { take(results, part); });
          return result;
        }
      }
    }
    return std::invoke(f, std::forward<A>(arguments)...);
  }
}

}  // namespace reel::detail
