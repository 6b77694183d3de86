// Holders for a search or a direction of any type.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/optim/directions.h>

#include <any>

REEL_API_BEGIN

namespace reel::detail {

/// A copy of a rule, with the members that either kind may have.
class HeldRule {
 protected:
  bool reset() { return reset_(rule_); }
  [[nodiscard]] StateDict state_dict() const { return save_(rule_); }
  void load_state_dict(const StateDict& state) { load_(rule_, state); }

  template <class R>
  HeldRule(std::in_place_t /*tag*/, R rule)
      : rule_(std::move(rule)),
        reset_([]([[maybe_unused]] std::any& held) {
          if constexpr (requires(R r) { r.reset(); }) as<R>(held).reset();
          return requires(R r) { r.reset(); };
        }),
        save_([]([[maybe_unused]] std::any& held) -> StateDict {
          if constexpr (requires(R r) { r.state_dict(); }) return as<R>(held).state_dict();
          return {};
        }),
        load_([]([[maybe_unused]] std::any& held, [[maybe_unused]] const StateDict& state) {
          if constexpr (requires(R r, StateDict s) { r.load_state_dict(s); })
            as<R>(held).load_state_dict(state);
        }) {}

  template <class R>
  static R& as(std::any& held) {
    return *std::any_cast<R>(&held);
  }

  mutable std::any rule_;  // a user's accessors need not be const

 private:
  bool (*reset_)(std::any&);
  StateDict (*save_)(std::any&);
  void (*load_)(std::any&, const StateDict&);
};

}  // namespace reel::detail

namespace reel::optim {

/// Holds a copy of a built-in search or a user's own, lambdas included. It uses the rule's
/// `reset()`, `state_dict()` and `load_state_dict()` where it has them.
class LineSearch : detail::HeldRule {
 public:
  /// Copies the rule.
  template <class S>
    requires(!std::same_as<S, LineSearch> && SearchRule<S>)
  LineSearch(S rule)
      : HeldRule(std::in_place, std::move(rule)),
        search_([](std::any& held, Line& line, double step) -> double {
          return as<S>(held)(line, step);
        }) {}

  /// Searches.
  double operator()(Line& line, double first_step) { return search_(rule_, line, first_step); }
  /// Calls the rule's `reset()`, and returns whether it has one.
  using HeldRule::reset;
  /// The rule's `state_dict()`, or nothing.
  using HeldRule::state_dict;
  /// Calls the rule's `load_state_dict()`, if it has one.
  using HeldRule::load_state_dict;

 private:
  double (*search_)(std::any&, Line&, double);
};

/// Holds a copy of a built-in direction or a user's own, lambdas included. Beside the members that
/// a LineSearch uses, it uses the rule's `first_step()` and `default_search()` where it has them.
/// A rule that declares `static constexpr bool takes_any_units = true` lets `minimize` rescale
/// badly scaled variables: its `Iterate` and its direction are then in the rescaled ones.
class Direction : detail::HeldRule {
 public:
  /// Copies the rule.
  template <class D>
    requires(!std::same_as<D, Direction> && DirectionRule<D>)
  Direction(D rule)
      : HeldRule(std::in_place, std::move(rule)),
        next_([](std::any& held, const Iterate& at) -> Tensor { return as<D>(held)(at); }),
        first_step_([]([[maybe_unused]] std::any& held) -> double {
          if constexpr (requires(D d) { d.first_step(); }) return as<D>(held).first_step();
          return 0;
        }),
        default_search_([]([[maybe_unused]] std::any& held) -> LineSearch {
          if constexpr (requires(D d) { d.default_search(); }) return as<D>(held).default_search();
          return StrongWolfe{};
        }),
        takes_any_units_(requires { requires D::takes_any_units; }) {}

  /// The next direction.
  Tensor operator()(const Iterate& at) { return next_(rule_, at); }
  /// The step to try first along the last direction. 0 means that the direction has no scale: the
  /// driver then tries a move of length 1 at first, and later twice the last step.
  [[nodiscard]] double first_step() const { return first_step_(rule_); }
  /// The rule's own choice, or StrongWolfe.
  [[nodiscard]] LineSearch default_search() const { return default_search_(rule_); }
  /// Calls the rule's `reset()`, and returns whether it has one.
  using HeldRule::reset;
  /// The rule's `state_dict()`, or nothing.
  using HeldRule::state_dict;
  /// Calls the rule's `load_state_dict()`, if it has one.
  using HeldRule::load_state_dict;

 private:
  friend class detail::Driver;

  Tensor (*next_)(std::any&, const Iterate&);
  double (*first_step_)(std::any&);
  LineSearch (*default_search_)(std::any&);
  bool takes_any_units_;  // so that the driver may show it the problem in better ones
};

}  // namespace reel::optim

REEL_API_END
