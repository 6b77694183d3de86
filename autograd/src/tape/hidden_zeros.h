// Finds the places where a gradient of 0 hides a derivative that is not 0.
//
// The rules let a gradient of exactly 0 stay 0, so that `where(x > 0, sqrt(x), x)` has a slope at
// 0. That is right if the zero says that the value is not used. It is wrong if the value is used,
// and the zero meets a pole: `cos(sqrt(x))` has the slope -0.5 at 0, as the limit of 0 times
// infinity. No rule can give that limit, so the result must not be finite.
//
// To tell the two apart, a second gradient, the doubt, runs beside the real one over the few
// entries that follow a root. It starts where an op such as `cos` turns a gradient into 0, and the
// ordinary rules pass it on, so a `where` or an index stops it. The vectors of equal eigenvalues
// are a pole too. There the doubt starts at each use of the factors, and tells which columns are
// used.
#pragma once

#include <reel/internal/subtape.h>

#include "tape/entry.h"

namespace reel::detail {

class HiddenZeros {
 public:
  /// Whether that primitive has a pole at a finite value.
  static constexpr bool has_pole(Prim prim) {
    return prim == Prim::sqrt || prim == Prim::pow || prim == Prim::asin || prim == Prim::acos ||
           prim == Prim::acosh || prim == Prim::eigh || prim == Prim::svd;
  }
  static bool has_pole(const Entry& entry) {
    return entry.kind == Entry::Kind::primitive &&
           (has_pole(entry.prim) ||
            (entry.prim == Prim::reduce && entry.payload<ReduceAttrs>().reducer == Reducer::norm));
  }

  /// Null if no pole in the pass can hide anything. `is_taped` says whether the pass itself is.
  static std::unique_ptr<HiddenZeros> of(const Subtape& pass, bool is_taped);

  explicit HiddenZeros(const Subtape& pass);

  /// Comes before the rule of the entry in that slot, which will be given `gradient`. At a pole it
  /// adds what is not finite to the gradient of the entry's input.
  void pull(size_t at, const Tensor& gradient, Tensor* gradients);
  /// For forward mode: the tangent of the first input, if the entry could hide that it is infinite.
  [[nodiscard]] Tensor tangent_to_keep(size_t at, const Tensors& given) const;
  /// Whether the pass must run the entry in that slot by itself.
  [[nodiscard]] bool concerns(size_t at) const { return places_[at].source != Source::none; }

 private:
  enum class Source : uint8_t { none, root, spectrum };
  /// How an entry follows a pole.
  struct Place {
    Source source = Source::none;
    uint8_t distance = 0;  // in ops that compute
    bool is_pole = false;
  };

  static std::unique_ptr<HiddenZeros> search(const Subtape& pass, bool is_taped, int64_t most_read);
  bool locate(size_t at);
  [[nodiscard]] Source source_of(int32_t edge) const;
  [[nodiscard]] bool may_flatten(size_t at) const;
  [[nodiscard]] Tensor pulled(size_t at, int input, const Tensor& gradient) const;
  void add_doubt(int32_t edge, Tensor doubt);
  [[nodiscard]] Tensor term_at_pole(size_t at, const Tensor& gradient) const;

  const Subtape& pass_;
  std::vector<Place> places_;  // by slot
  std::vector<bool> is_used_;  // by slot: it is a part of some factors that an op computes with
  Tensors doubts_;             // by slot: not 0 for an element in doubt
};

}  // namespace reel::detail
