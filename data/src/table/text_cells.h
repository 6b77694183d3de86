// What a TextTable holds.
#pragma once

#include <reel/detail/fail.h>
#include <reel/table.h>

#include "csv/columns.h"

namespace reel::detail {

struct TextCells {
  /// The cells of one column, end to end.
  struct Column {
    std::string text;
    std::vector<uint32_t> ends;
  };

  TextCells(std::string name, std::vector<std::string> header, data::TextTableOptions given,
            char between);
  static const TextCells& of(const data::TextTable& table) { return *table.cells_; }
  static data::TextTable table_of(TextCells cells);

  void add_row(int64_t line, std::span<const std::string_view> cells);
  [[nodiscard]] std::string_view cell(size_t row, size_t column) const {
    const Column& own = columns[column];
    const uint32_t start = row == 0 ? 0 : own.ends[row - 1];
    return {own.text.data() + start, own.ends[row] - start};
  }
  [[nodiscard]] size_t size() const { return lines.size(); }
  /// For a message.
  [[nodiscard]] std::string place(size_t row, size_t column) const;
  [[noreturn]] void refuse(Printables cause) const;

  std::string source;  // the file
  ColumnNames names;
  data::TextTableOptions options;
  char separator;
  std::vector<Column> columns;
  std::vector<int64_t> lines;  // of the rows
  std::vector<bool> is_empty;
};

}  // namespace reel::detail
