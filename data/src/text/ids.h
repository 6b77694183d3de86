// Columns that name their rows. A network would learn the order of the file from one.
#pragma once

#include "text/gaps.h"

namespace reel::detail::table {

/// Such as "Unnamed: 0", which pandas makes of its own row numbers.
bool is_saved_index(const std::string& name);
/// Such as id, PassengerId, index or No.
bool is_named_like_id(const std::string& name);

/// Whether each is a whole number that no other is.
bool are_new_whole_numbers(NumberColumn values);
/// Whether such numbers are dense or in order, as a count is.
bool looks_like_count(const NumberColumn& values);

}  // namespace reel::detail::table
