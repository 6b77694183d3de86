// What a TableEncoder has learned. docs/tables.md gives its form in JSON.
#pragma once

#include <set>

#include "text/dates.h"

namespace reel::detail::table {

struct EncodedColumn {
  data::ColumnReport report;
  std::vector<std::string> categories = {};  // as by `category_of`
  DateForm date_form = {};
  std::string unit = {};
  std::set<std::string> gap_words = {};  // which stood among its numbers, with no letter case
  bool takes_any_text = false;           // as a missing value
};

/// One input of the network, from the value x of one column. A missing x counts as `fill`.
struct Feature {
  enum class Form : uint8_t {
    value,      // x
    logarithm,  // sign(z) log(1 + |z|) for z = (x - centre) / spread
    wave,       // sin((x - centre) / spread)
    is_missing,
    equals,  // whether x is `centre`
  };

  Form form;
  size_t source;  // among the columns that are not left out
  double fill = 0, centre = 0, spread = 1;
};

struct Encoding {
  static const Encoding& of(const data::TableEncoder& encoder) { return *encoder.encoding_; }
  static data::TableEncoder encoder_of(Encoding encoding);

  /// The columns that are not left out.
  [[nodiscard]] std::vector<const EncodedColumn*> sources() const;
  /// Those of the first table, and those of that one.
  [[nodiscard]] Gaps gaps_in(const TextCells& cells) const;
  /// The first `count` features, before they are standardized.
  [[nodiscard]] Tensor unscaled(const Tensor& values, size_t count) const;

  std::vector<EncodedColumn> columns;
  std::vector<Feature> features;  // in the order of their forms
  Tensor shift, scale;
  std::string target;
  std::vector<std::string> classes;
  std::string target_unit = {};
  Gaps gaps = {};  // those of the first table
  /// An encoder goes on reading cells as they were read when its network was trained.
  int version = 2;
};

/// Why a cell that gave NaN is refused, after its place.
std::string complaint_about(std::string_view cell, data::ColumnKind kind, const std::string& unit);
/// Throws if a number seems to be a code for a gap, and the user has not said what it is.
void refuse_codes(const TextCells& cells, size_t column, const NumberColumn& values,
                  const Gaps& gaps, bool only_sure);

Encoding fit_encoding(const data::TextTable& table, const data::EncoderOptions& options);
/// [rows, columns] from columns.
Tensor matrix_of(const std::vector<NumberColumn>& readings, size_t rows);

}  // namespace reel::detail::table
