// Tables from CSV files.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <filesystem>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel::data {

/// Which columns to read. A name matches exactly or, failing that, in any letter case.
struct CsvOptions {
  std::string target = {};                 ///< the column to predict; by default none
  std::vector<std::string> ignore = {};    ///< columns to leave out, which may hold anything
  DType dtype = f32;                       ///< of the numbers: f32 or f64
  std::vector<std::string> features = {};  ///< if given, these columns alone, in this order
  bool classes = false;                    ///< each distinct target is a class, numbers too
  /// '.' or ',', and then thousands may be set off too, as in 1,234.5. By default it is found.
  char decimal_mark = 0;
  /// The line of the column names, from 1. By default it is found.
  int64_t header_line = 0;
  /// A row of empty cells, such as ",,", that has data below it gives a row of NaN, so that results
  /// stay in line with the file. With a target it is refused. Blank lines are still passed over.
  bool keep_empty_rows = false;
  std::string encoding = "UTF-8";  ///< of the file, by any name that iconv knows
  bool no_header = false;  ///< no line has the names; the columns are then "1", "2" and so on
  /// Each line below the header is a row, even one that looks like a total or like units.
  bool all_rows = false;
};

/// The columns of a file.
struct Table {
  Tensor features;  ///< [rows, features]
  Tensor targets;   ///< [rows]: i64 class indices for a text target, its numbers for a numeric one
  std::vector<std::string> feature_names;  ///< as the header spells them
  std::vector<std::string> class_names;    ///< sorted; none for a numeric target
};

/// Reads a table of plain numbers. It finds the separator (comma, semicolon, tab, bar or spaces)
/// and the decimal mark. It passes over titles, blank rows, a line of units, a total, a repeated
/// header, and a column of row numbers that has no name or is pandas' "Unnamed: 0". In a feature,
/// True and False are 1 and 0. Missing and non-numeric cells throw, with the first in each column,
/// as does a header or a decimal mark that could be read in two ways. For a table with text, dates,
/// units or gaps, see <reel/data/table.h>.
[[nodiscard]] Table read_csv(const std::filesystem::path& path, CsvOptions options = {});

}  // namespace reel::data

REEL_API_END
