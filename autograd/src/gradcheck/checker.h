// Compares the first derivatives of a function with finite differences.
#pragma once

#include <reel/gradcheck.h>

#include <optional>
#include <string>
#include <vector>

#include "gradcheck/differences.h"

namespace reel::detail {

using Subject = std::function<Tensor(const Tensors&)>;

/// A finding, and the derivative that it is about.
struct Evidence {
  Finding finding;
  std::string place;
};

struct Outcome {
  std::vector<Evidence> wrong;  // the first few dozen
  std::string doubt;            // why the check cannot pass, if nothing is wrong
  int64_t agreeing = 0;         // derivatives that are not 0 and were confirmed to several digits
  double max_error = 0;
  bool has_kink = false;
  bool has_erratic = false;      // some differences could not follow the function
  bool has_blind_input = false;  // no derivative in some input stood clear of rounding
  bool has_drowned = false;      // rounding hides a derivative that may well matter
  bool has_cut = false;          // a value from the inputs was used off the tape
};

/// `f` at `inputs`, each under a fresh entry that goes into `roots`, with no lasting side effect.
Tensor evaluate(const Subject& f, const Tensors& inputs, Tensors& roots);

/// `name` gives the words for an input, by its position.
Outcome check(const Subject& f, const Tensors& inputs, const GradcheckOptions& options,
              const std::function<std::string(size_t)>& name);

/// Fixed pseudo-random weights of either sign and sizes from 0.5 to 1.5. They come from a stream
/// of their own, so that a check neither depends on the user's generator nor moves it.
Tensor weights_like(const Tensor& like, uint64_t seed);

}  // namespace reel::detail
