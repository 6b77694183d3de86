// Lines of a file that are no data, though they stand among its rows.
#pragma once

#include "text/text_cells.h"

namespace reel::detail::table {

/// Whether a record repeats the header, as it does where files have been joined.
bool repeats_names(std::span<const std::string_view> record, const std::vector<std::string>& names);

/// Takes out units below the header, and totals and notes at the end. It refuses a line that may be
/// either a total or a row.
void drop_other_lines(TextCells& cells);

}  // namespace reel::detail::table
