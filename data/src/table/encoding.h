// What a TableEncoder has learned. docs/tables.md gives its form in JSON.
#pragma once

#include "table/readings.h"

namespace reel::detail {

struct EncodedColumn {
  data::ColumnReport report;
  std::vector<std::string> categories = {};  // as by `category_of`
  data::DateOrder date_order = data::DateOrder::unknown;
  bool takes_any_text = false;  // as a missing value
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
  /// The first `count` features, before they are standardized.
  [[nodiscard]] Tensor unscaled(const Tensor& values, size_t count) const;

  std::vector<EncodedColumn> columns;
  std::vector<Feature> features;  // in the order of their forms
  Tensor shift, scale;
  std::string target;
  std::vector<std::string> classes;
  bool refuses_gaps = false;  // as a run of format version 1 does, which has nothing to fill in
};

Encoding fit_encoding(const data::TextTable& table, const data::EncoderOptions& options);
/// [rows, columns] from columns.
Tensor matrix_of(const std::vector<Reading>& readings, size_t rows);

}  // namespace reel::detail
