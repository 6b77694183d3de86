// What a TextTable holds.
#pragma once

#include <reel/data/table.h>
#include <reel/detail/fail.h>

#include "text/columns.h"
#include "text/gaps.h"

namespace reel::detail::table {

struct TextCells {
  /// The cells of one column, end to end.
  struct Column {
    std::string text;
    std::vector<uint32_t> ends;
  };

  /// `reader` starts the message for a name that it lacks.
  TextCells(const char* reader, std::string name, std::vector<std::string> header,
            data::TextTableOptions given, char between);
  static const TextCells& of(const data::TextTable& table) { return *table.cells_; }
  static data::TextTable table_of(TextCells cells);

  void add_row(int64_t line, std::span<const std::string_view> cells);
  /// Makes room for a file of that size whose rows are like those so far.
  void reserve_for(size_t file_size);
  /// With a `reason`, it is listed among the skipped lines.
  void drop_row(size_t row, const char* reason = nullptr);
  [[nodiscard]] std::string_view cell(size_t row, size_t column) const {
    const Column& own = columns[column];
    const uint32_t start = row == 0 ? 0 : own.ends[row - 1];
    return {own.text.data() + start, own.ends[row] - start};
  }
  [[nodiscard]] size_t size() const { return lines.size(); }
  /// Those with a value in that column.
  [[nodiscard]] std::vector<int64_t> rows_with(size_t column, const Gaps& rules,
                                               bool is_numeric) const;
  /// For a message.
  [[nodiscard]] std::string place(size_t row, size_t column) const;
  [[noreturn]] void refuse(Printables cause) const;

  const char* op = "TableEncoder";  // that a refusal names
  std::string source;               // the file
  ColumnNames names;
  data::TextTableOptions options;
  Gaps gaps;
  char separator;
  std::vector<Column> columns;
  std::vector<int64_t> lines;  // of the rows
  std::vector<bool> is_empty;
  std::vector<std::string> skipped_lines;
};

/// `known` names columns, by which the header can be found.
TextCells read_cells(const char* op, const std::filesystem::path& file,
                     const data::TextTableOptions& options, data::CsvOptions known);

}  // namespace reel::detail::table
