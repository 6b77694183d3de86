// The JSON form of a recipe, and a parser for JSON that may come from anyone.
#pragma once

#include <nlohmann/json.hpp>

#include "settings.h"

namespace train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Recipe, data, target, task, ignore, test_fraction,
                                                model, dtype, optimizer, schedule, lr, weight_decay,
                                                epochs, batch_size, seed, categorical, numeric, log,
                                                min_count, patience, val_fraction, class_weight,
                                                scaling, encoding, missing, not_missing, no_header,
                                                all_rows, exact_classes, image_size)

/// Allows comments. Refuses repeated keys, and what would be slow, too large or too deep to copy.
Json parse_json(const std::string& name, const std::string& source);

}  // namespace train
