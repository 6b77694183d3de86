// Makes a failing case small enough to read.
#pragma once

#include "program.h"

namespace reel::property {

struct Failure {
  Case c;
  std::string verdict;
};

/// Takes away outputs, transforms and steps for as long as the case fails in the same way. A case
/// that holds comes back as it is.
Failure shrunk(const std::string& family, const Case& c);

}  // namespace reel::property
