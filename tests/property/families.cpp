#include "families.h"

#include <algorithm>

#include "maker.h"
#include "verdict.h"

namespace reel::property {

namespace {

/// Chooses the transforms of a case and the style of its program.
class Planner {
 public:
  explicit Planner(uint64_t seed) : dice_{seed} {}

  Case make(const std::string& family) {
    if (family == "packed") {
      plan_packed();
    } else if (family == "vmap") {
      plan_vmap();
    } else if (family == "scan") {
      plan_scan();
    } else if (family == "jvp") {
      plan_jvp();
    } else if (family == "nested") {
      plan_nested();
    } else if (family == "onnx") {
      plan_onnx();
    } else if (family == "source" || family == "realtime") {
      plan_standalone(family == "source" ? as_source : in_realtime);
    } else if (family == "sparse") {
      style_ = {.integers = false,
                .is_smooth = dice_.chance(50),
                .is_fit = true,
                .is_small = true,
                .has_weights = false};
    } else {
      plan_compiled(family);
    }
    style_.is_small = style_.is_small || has_outer_axis();
    c_.snapshots = dice_.chance(40);
    c_.aliases = !style_.is_fit && dice_.chance(30) ? dice_.below(2) : -1;
    c_.threads = dice_.chance(10) ? 3 : 1;
    Maker maker(c_, dice_, style_);
    maker.make(style_.is_fit ? std::optional(dice_.of<Shape>(
                                   {{60}, {97}, {24, 3}, {16, 5}, {12, 4, 2}, {3, 40}}))
                             : std::nullopt);
    prune(c_);
    return c_;
  }

 private:
  [[nodiscard]] bool has_outer_axis() const {
    return std::ranges::any_of(c_.layers, [](Layer each) { return each.size > 0; });
  }
  [[nodiscard]] bool has(Transform transform) const {
    return std::ranges::count(c_.layers, transform, &Layer::transform) > 0;
  }

  void add(Transform transform) {
    const bool is_first = !has_outer_axis();
    Layer made{transform};
    if (transform == mapped)
      made = {transform, is_first ? dice_.of({1, 2, 3, 3, 5, 9, 17}) : dice_.from(1, 3),
              dice_.of({0, 0, 0, 2})};
    if (transform == compiled) made.option = dice_.chance(40);  // fixed, or else checked
    if (transform == scanned)
      made = {transform, is_first ? dice_.of({1, 2, 3, 4, 33}) : dice_.from(1, 3),
              dice_.chance(30)};
    c_.layers.push_back(made);
  }
  void maybe(int percent, Transform transform) {
    if (dice_.chance(percent)) add(transform);
  }

  void plan_compiled(const std::string& family) {
    style_.specials = family == "specials";
    style_.writes = family == "state" || (family == "branches" && dice_.chance(40));
    style_.branches = c_.branches = family == "branches";
    style_.draws = dice_.chance(25);
    style_.writes_weights = true;
    c_.rounds = c_.branches ? 8 : 4;
    c_.bad_index = style_.writes && dice_.chance(30);
    const int way = dice_.below(11);
    if (way < 3) add(way == 0 ? by_arguments : way == 1 ? by_weights : trained);
    add(compiled);
    if (way >= 3 && way < 6) add(backward);
    c_.no_grad = way >= 8;
  }

  void plan_packed() {
    style_.is_wide = style_.writes_weights = true;
    style_.writes = dice_.chance(25);
    if (dice_.chance(30))
      c_.layers.push_back({style_.writes || dice_.chance(50) ? scanned : mapped, 2});
    add(compiled);
    c_.no_grad = true;
    c_.rounds = 5;
  }

  void plan_vmap() {
    maybe(35, dice_.of({by_arguments, by_weights}));
    add(mapped);
    maybe(15, mapped);
    maybe(50, compiled);
    if (!has(by_weights)) maybe(50, backward);
  }

  void plan_scan() {
    style_.draws = dice_.chance(30);
    style_.writes = dice_.chance(30);
    add(dice_.of({scanned, scanned, recomputed}));
    maybe(15, dice_.of({scanned, recomputed}));
    maybe(15, trained);
    maybe(40, compiled);
    if (!has(trained)) maybe(70, backward);
  }

  void plan_jvp() {
    style_.draws = dice_.chance(15);
    style_.branches = c_.branches = dice_.chance(15);
    maybe(30, dice_.of({by_arguments, forward, compiled}));
    add(forward);
    maybe(30, compiled);
    maybe(25, backward);
  }

  void plan_nested() {
    for (int k = dice_.from(2, 3); k > 0; --k)
      add(dice_.of({compiled, mapped, scanned, recomputed, by_arguments, forward}));
    maybe(30, compiled);
    maybe(50, backward);
    if (has(mapped)) return;
    style_.draws = dice_.chance(30);
    style_.writes = dice_.chance(30);
    style_.branches = c_.branches = dice_.chance(20);
  }

  void plan_onnx() {
    style_.is_portable = true;
    maybe(15, by_arguments);
    maybe(10, scanned);
    maybe(40, mapped);
    c_.resizes = !c_.layers.empty() && c_.layers.back().size > 0;
    c_.is_dynamic = c_.resizes || dice_.chance(50);
    // Chunks are a plain loop, which cannot follow a dynamic size.
    if (c_.resizes && c_.layers.back().transform == mapped) c_.layers.back().option = 0;
    c_.layers.push_back({exported, 0, dice_.chance(30)});
  }

  void plan_standalone(Transform transform) {
    maybe(30, dice_.of({by_arguments, by_weights, trained}));
    maybe(30, has(trained)      ? scanned
              : has(by_weights) ? mapped
                                : dice_.of({scanned, scanned, mapped}));
    c_.layers.push_back({transform, 0, dice_.below(4)});
    style_.specials = c_.layers.size() == 1 && dice_.chance(30);
    if (has(mapped)) return;
    style_.draws = dice_.chance(30);
    style_.writes = dice_.chance(40);
    style_.branches = c_.branches = !has(scanned) && dice_.chance(30);
  }

  Dice dice_;
  Case c_;
  Style style_;
};

}  // namespace

Case case_of(const std::string& family, uint64_t seed) {
  return Planner(seed * 1'000'003 + static_cast<uint64_t>(family[0] * 256 + family[1]))
      .make(family);
}

std::string judge(const std::string& family, const Case& c) {
  try {
    return family == "sparse" ? verdict_of_fit(c) : verdict_of(c);
  } catch (const std::exception& error) {
    return text("exception: ", error.what());
  }
}

}  // namespace reel::property
