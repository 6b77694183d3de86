// Draws a run's metrics.
#pragma once

#include "settings.h"

namespace train {

/// The losses, and beside them the accuracy or the error, by epoch.
std::string curves_svg(const Json& history);

}  // namespace train
