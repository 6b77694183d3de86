// Finds the line of column names, among titles above it and rows of data below.
#pragma once

#include <reel/csv.h>

#include <string>
#include <vector>

#include "csv/records.h"

namespace reel::detail {

/// The names, with `records` moved on to their line. `width` is the usual number of cells in a row.
/// Throws rather than take a row of data for the names, or pass over one.
std::vector<std::string> read_header(const char* op, const std::string& file, Records& records,
                                     size_t width, const data::CsvOptions& options);

}  // namespace reel::detail
