// Finds the line of column names, among titles above it and rows of data below.
#pragma once

#include <reel/data/csv.h>

#include <string>
#include <vector>

#include "text/records.h"

namespace reel::detail::table {

/// The names, with `records` moved on to their line. `width` is the usual number of cells in a row.
/// Throws rather than take a row of data for the names, or pass over one.
std::vector<std::string> read_header(const char* op, const std::string& file, Records& records,
                                     size_t width, const data::CsvOptions& options);

/// For a file with no header: "1", "2" and so on, for as many cells as its longest record has.
std::vector<std::string> numbered_names(Records records);

}  // namespace reel::detail::table
