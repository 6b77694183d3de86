#include "shrink.h"

#include <algorithm>
#include <cstdio>

#include "children.h"
#include "families.h"
#include "verdict.h"

namespace reel::property {

namespace {

class Shrinker {
 public:
  Shrinker(std::string family, const Case& c)
      : family_(std::move(family)), best_(c), found_(verdict_on(c)) {}

  Failure run() {
    for (int pass = 0; pass < 2 && !found_.empty() && found_ != skipped; ++pass) {
      if (best_.is_dynamic) tries([](Case& c) { c.is_dynamic = c.resizes = false; });
      if (best_.aliases >= 0) tries([](Case& c) { c.aliases = -1; });
      drop_layers();
      drop_outputs();
      for (int k = static_cast<int>(best_.steps.size()); k-- > 0;) simplify_step(k);
    }
    return {best_, found_};
  }

 private:
  [[nodiscard]] std::string verdict_on(const Case& c) const {
    static auto& words = make_shared_with_children<std::array<char, 600>>();
    const std::string end = in_child([&] {
      start_timers();
      std::snprintf(words.data(), words.size(), "%s", judge(family_, c).c_str());
    });
    return end.empty() ? words.data() : end;
  }

  /// Keeps the change if the verdict still begins with the same word.
  bool tries(const std::function<void(Case&)>& change) {
    Case c = best_;
    change(c);
    prune(c);
    const std::string now = verdict_on(c);
    if (now.substr(0, 5) != found_.substr(0, 5)) return false;
    best_ = c;
    found_ = now;
    return true;
  }

  void drop_layers() {
    for (auto k = std::ssize(best_.layers); k-- > 0;) {
      if (tries([&](Case& c) { c.layers.erase(c.layers.begin() + k); })) continue;
      if (best_.layers[k].size > 2) tries([&](Case& c) { c.layers[k].size = 2; });
    }
  }

  /// The earliest step that shows the failure becomes the one output, if there is such a step.
  void drop_outputs() {
    for (int k = 0; k < std::ssize(best_.steps); ++k) {
      const Step& step = best_.steps[k];
      const bool has_value =
          step.is_live && (!step.has_effect || step.cell < 0) && (k == 0 || step.role == computed);
      if (has_value && tries([&](Case& c) { c.outputs = {k}; })) break;
    }
    for (auto k = std::ssize(best_.outputs); k-- > 0 && best_.outputs.size() > 1;)
      tries([&](Case& c) { c.outputs.erase(c.outputs.begin() + k); });
  }

  /// A leaf becomes a plain one. An op becomes a leaf, or gives way to one of its operands.
  void simplify_step(int k) {
    const Step step = best_.steps[k];
    if (!step.is_live) return;
    if (step.role != computed) {
      if (step.layout != dense) tries([&](Case& c) { c.steps[k].layout = dense; });
      if (step.fill == special) tries([&](Case& c) { c.steps[k].fill = plain; });
      return;
    }
    if (step.has_effect && tries([&](Case& c) { c.steps[k].has_effect = false; }) &&
        !best_.steps[k].is_live)
      return;
    if (step.has_effect && step.cell >= 0) return;
    const auto bypass = [&](int input) {
      if (best_.steps[input].shape != step.shape || best_.steps[input].dtype != step.dtype)
        return false;
      return tries([&](Case& c) {
        for (Step& later : c.steps) std::ranges::replace(later.in, k, input);
        std::ranges::replace(c.outputs, k, input);
      });
    };
    const auto cut = [&](Fill fill) {
      const Role role = family_ == "sparse" ? captured : argument;
      return tries([&](Case& c) {
        c.steps[k] = {role, step.shape, step.dtype, fill, dense, 0, static_cast<uint64_t>(k)};
      });
    };
    if (!cut(plain) && std::ranges::none_of(step.in, bypass) && family_ == "specials") cut(special);
  }

  std::string family_;
  Case best_;
  std::string found_;
};

}  // namespace

Failure shrunk(const std::string& family, const Case& c) { return Shrinker(family, c).run(); }

}  // namespace reel::property
