#include "text/text_cells.h"

#include <reel/internal/read_file.h>
#include <reel/internal/system.h>

#include "text/cells.h"
#include "text/census.h"
#include "text/header.h"
#include "text/other_lines.h"

namespace reel {

using detail::table::TextCells;

TextCells::TextCells(const char* reader, std::string name, std::vector<std::string> header,
                     data::TextTableOptions given, char between)
    : source(std::move(name)),
      names(join(reader, ": ", source), std::move(header)),
      options(std::move(given)),
      separator(between),
      columns(names.all.size()) {
  gaps.codes.add(options.missing);
  gaps.kept.add(options.not_missing);
}

data::TextTable TextCells::table_of(TextCells cells) {
  return data::TextTable(std::make_shared<TextCells>(std::move(cells)));
}

void TextCells::add_row(int64_t line, std::span<const std::string_view> cells) {
  lines.push_back(line);
  is_empty.push_back(cells.empty());
  for (size_t k = 0; Column & column : columns) {
    if (k < cells.size()) column.text += cells[k++];
    if (column.text.size() > UINT32_MAX) fail("TextTable", source, " has over 4 GiB in one column");
    column.ends.push_back(static_cast<uint32_t>(column.text.size()));
  }
}

void TextCells::reserve_for(size_t file_size) {
  size_t bytes = 0;
  for (const Column& column : columns) bytes += column.text.size() + size();
  const size_t factor = file_size / bytes + 1;
  for (Column& column : columns) {
    column.text.reserve(column.text.size() * factor);
    column.ends.reserve(size() * factor);
  }
}

void TextCells::drop_row(size_t row, const char* reason) {
  if (reason) skipped_lines.push_back(join("line ", lines[row], " ", reason));
  const auto at = static_cast<ptrdiff_t>(row);
  for (Column& column : columns) {
    const uint32_t start = row == 0 ? 0 : column.ends[row - 1], length = column.ends[row] - start;
    column.text.erase(start, length);
    for (auto end = column.ends.erase(column.ends.begin() + at); end != column.ends.end(); ++end)
      *end -= length;
  }
  lines.erase(lines.begin() + at);
  is_empty.erase(is_empty.begin() + at);
}

std::string TextCells::place(size_t row, size_t column) const {
  return place_in_words(lines[row], names.all[column], cell(row, column));
}

std::vector<int64_t> TextCells::rows_with(size_t column, const Gaps& rules, bool is_numeric) const {
  std::vector<int64_t> rows;
  for (size_t row = 0; row < size(); ++row) {
    const std::string_view text = cell(row, column);
    if (!(is_numeric ? rules.is_no_value(text) : rules.is_missing(text)))
      rows.push_back(static_cast<int64_t>(row));
  }
  return rows;
}

void TextCells::refuse(Printables cause) const { fail(op, source, " ", joined_text(cause)); }

TextCells detail::table::read_cells(const char* op, const std::filesystem::path& file,
                                    const data::TextTableOptions& options, data::CsvOptions known) {
  require_form(op, options.decimal_mark, options.header_line);
  if (options.no_header && options.header_line > 0)
    fail(op, "no_header and header_line exclude each other");
  const std::string name = utf8_of(file), text = text_in(op, file, options.encoding);
  const Dialect dialect = dialect_of(text);
  Records records(text, dialect.separator);
  known.header_line = options.header_line;
  TextCells cells(op, name,
                  options.no_header ? numbered_names(records)
                                    : read_header(op, name, records, dialect.width, known),
                  options, dialect.separator);
  const int64_t header_line = records.line;
  const size_t width = cells.columns.size();
  constexpr size_t sampled_rows = 4096;
  while (records.next()) {
    if (records.cells.size() > width)
      fail(op, name, " ", overlong_in_words(records, width, header_line));
    // Otherwise a long header over short rows would take any amount of memory.
    if ((cells.size() + records.empty_rows.size()) * width / 64 > text.size() + 4096)
      fail(op, name, " has ", width, " names over rows with hardly a cell");
    if (!options.all_rows && repeats_names(records.cells, cells.names.all)) {
      cells.skipped_lines.push_back(join("line ", records.line, " repeats the header"));
      continue;
    }
    for (const int64_t line : records.empty_rows) cells.add_row(line, {});
    cells.add_row(records.line, records.cells);
    if (cells.size() == sampled_rows) cells.reserve_for(text.size());
  }
  if (records.has_bad_quote) fail(op, name, " line ", records.line, ": a quote is never closed");
  cells.op = op;
  if (!options.all_rows) drop_other_lines(cells);
  if (cells.size() == 0)
    fail(op, name, options.no_header ? " has no rows" : " has a header and no rows");
  return cells;
}

namespace data {

using namespace detail;
using namespace detail::table;

TextTable::TextTable(const std::vector<std::string>& names,
                     const std::vector<std::vector<std::string>>& rows,
                     const TextTableOptions& options) {
  require_form("TextTable", options.decimal_mark, options.header_line);
  const auto cells = std::make_shared<TextCells>("TextTable", "the table", names, options, ',');
  for (const std::vector<std::string>& row : rows) {
    if (row.size() > names.size())
      fail("TextTable", "row ", cells->size(), " has ", row.size(), " cells for ", names.size(),
           " names");
    std::vector<std::string_view> texts(row.begin(), row.end());
    for (std::string_view& text : texts) text = trimmed(text);
    while (!texts.empty() && texts.back().empty()) texts.pop_back();
    cells->add_row(std::ssize(cells->lines) + 2, texts);
  }
  cells_ = cells;
}

const std::vector<std::string>& TextTable::names() const { return cells_->names.all; }
int64_t TextTable::size() const { return std::ssize(cells_->lines); }
size_t TextTable::column(std::string_view name) const { return cells_->names.place_of(name); }

std::string_view TextTable::cell(int64_t row, size_t column) const {
  if (row < 0 || row >= size() || column >= names().size())
    fail("TextTable", "there is no row ", row, " and column ", column, " among ", size(), " and ",
         names().size());
  return cells_->cell(static_cast<size_t>(row), column);
}

bool TextTable::is_empty(int64_t row) const {
  return cell(row, 0).empty() && cells_->is_empty[row];
}

std::vector<int64_t> TextTable::rows_with(std::string_view name) const {
  const size_t place = column(name);
  return cells_->rows_with(place, cells_->gaps, Census(*cells_, place).is_mostly_numbers());
}

const std::vector<std::string>& TextTable::skipped_lines() const { return cells_->skipped_lines; }

TextTable read_text_table(const std::filesystem::path& path, const TextTableOptions& options) {
  const char* op = "read_text_table";
  return within_memory(op, path, [&](const std::filesystem::path& file) {
    TextCells cells = read_cells(op, file, options, {.features = options.columns});
    cells.op = "TableEncoder";
    return TextCells::table_of(std::move(cells));
  });
}

}  // namespace data
}  // namespace reel
