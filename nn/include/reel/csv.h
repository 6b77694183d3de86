// Tables from CSV files.
#pragma once

#include <reel/tensor.h>

#include <filesystem>
#include <string>
#include <vector>

namespace reel::data {

/// Which columns to read. A name matches exactly or, failing that, in any letter case.
struct CsvOptions {
  std::string target = {};                 ///< the column to predict; by default none
  std::vector<std::string> ignore = {};    ///< columns to leave out, which may hold anything
  DType dtype = f32;                       ///< of the numbers: f32 or f64
  std::vector<std::string> features = {};  ///< if given, these columns alone, in this order
  bool classes = false;                    ///< each distinct target is a class, numbers too
};

/// The columns of a file.
struct Table {
  Tensor features;  ///< [rows, features]
  Tensor targets;   ///< [rows]: i64 class indices for a text target, its numbers for a numeric one
  std::vector<std::string> feature_names;  ///< as the header spells them
  std::vector<std::string> class_names;    ///< sorted; none for a numeric target
};

/// Reads a UTF-8 table with a header line. It finds the separator (comma, semicolon, tab or bar)
/// and the decimal mark, and passes over titles, blank rows and an unnamed column of row numbers.
/// A missing or non-numeric cell throws, with its line and column.
[[nodiscard]] Table read_csv(const std::filesystem::path& path, CsvOptions options = {});

}  // namespace reel::data
