// The kinds of case. A family and a seed always give the same one.
#pragma once

#include "program.h"

namespace reel::property {

inline constexpr const char* families[] = {"compile", "specials", "state",   "branches", "packed",
                                           "vmap",    "scan",     "jvp",     "nested",   "onnx",
                                           "sparse",  "source",   "realtime"};

Case case_of(const std::string& family, uint64_t seed);

/// The verdict on a case of that family, as verdict.h has it.
std::string judge(const std::string& family, const Case& c);

}  // namespace reel::property
