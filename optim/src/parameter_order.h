// Finds which parameter a saved state belongs to, when the parameters have changed their order.
#pragma once

#include <reel/variable.h>

#include <array>
#include <atomic>
#include <optional>
#include <vector>

namespace reel::detail {

using Fingerprints = std::vector<int64_t>;

/// For each parameter, a hash of its shape and of some of its elements. It is the same on each
/// device, in each layout, and after a conversion to a wider dtype.
Fingerprints fingerprints_of(const std::vector<Variable>& parameters);

/// For each present parameter, the saved position that has its fingerprint. One that matches none
/// keeps its position if that is free, and else takes the first that is.
std::vector<size_t> saved_positions(const Fingerprints& saved, const Fingerprints& present);

/// What an optimizer knows about the order of its state.
struct ParameterOrder {
  /// Remembers a list that this optimizer has saved, which is therefore in its own order.
  void note_saved(const Fingerprints& list);
  [[nodiscard]] bool has_saved(const Fingerprints& list) const;

  std::vector<std::vector<Variable>> states;  // by parameter
  /// Those of a loaded state that did not match, as the model may be loaded after the optimizer.
  std::optional<Fingerprints> unmatched;

 private:
  std::array<std::atomic<uint64_t>, 16> latest_{};
  std::atomic<size_t> count_ = 0;
};

}  // namespace reel::detail
