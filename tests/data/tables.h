// What the tests of tables share.
#pragma once

#include "support/helpers.h"

namespace reel::test {

using Cells = std::vector<std::string>;

/// A table whose column "x" has those cells.
inline data::TextTable column_of(const Cells& cells, const data::TextTableOptions& options = {}) {
  std::vector<Cells> rows;
  for (const std::string& cell : cells) rows.push_back({cell, "-"});
  return {{"x", "filler"}, rows, options};
}

/// With -9 for NaN.
inline Tensor values_of(const Cells& cells, const data::TextTableOptions& options = {}) {
  const data::TextTable table = column_of(cells, options);
  const Tensor values = flatten(data::TableEncoder(table).values(table));
  return where(isnan(values), -9, values);
}

}  // namespace reel::test
