// Parses JSON that may come from anyone.
#pragma once

#include "settings.h"

namespace train {

/// Allows comments. Refuses repeated keys, and what would be slow, too large or too deep to copy.
Json parse_json(const std::string& name, const std::string& source);

}  // namespace train
