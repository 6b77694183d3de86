#include "table/text_cells.h"

#include <reel/detail/read_file.h>

#include "csv/cells.h"
#include "csv/header.h"

namespace reel {

using detail::TextCells;

TextCells::TextCells(std::string name, std::vector<std::string> header,
                     data::TextTableOptions given, char between)
    : source(std::move(name)),
      names(join("TextTable: ", source), std::move(header)),
      options(std::move(given)),
      separator(between),
      columns(names.all.size()) {}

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

std::string TextCells::place(size_t row, size_t column) const {
  return place_in_words(lines[row], names.all[column], cell(row, column));
}

void TextCells::refuse(Printables cause) const {
  fail("TableEncoder", source, " ", joined_text(cause));
}

namespace data {

using namespace detail;

TextTable::TextTable(const std::vector<std::string>& names,
                     const std::vector<std::vector<std::string>>& rows,
                     const TextTableOptions& options) {
  require_form("TextTable", options.decimal_mark, options.header_line);
  const auto cells = std::make_shared<TextCells>("the table", names, options, ',');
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
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < size(); ++row) {
    if (!is_missing(cell(row, place))) rows.push_back(row);
  }
  return rows;
}

TextTable read_text_table(const std::filesystem::path& path, const TextTableOptions& options) {
  const char* op = "read_text_table";
  require_form(op, options.decimal_mark, options.header_line);
  return within_memory(op, path, [&](const std::filesystem::path& file) {
    const std::string name = file.string(), text = text_in(op, file);
    const Dialect dialect = dialect_of(text);
    Records records(text, dialect.separator);
    TextCells cells(name,
                    read_header(op, name, records, dialect.width,
                                {.features = options.columns, .header_line = options.header_line}),
                    options, dialect.separator);
    const int64_t header_line = records.line;
    const size_t width = cells.columns.size();
    while (records.next()) {
      if (records.cells.size() > width)
        fail(op, name, " ", overlong_in_words(records, width, header_line));
      // Otherwise a long header over short rows would take any amount of memory.
      if ((cells.size() + records.empty_rows.size()) * width / 64 > text.size() + 4096)
        fail(op, name, " has ", width, " names over rows with hardly a cell");
      for (const int64_t line : records.empty_rows) cells.add_row(line, {});
      cells.add_row(records.line, records.cells);
    }
    if (records.has_bad_quote) fail(op, name, " line ", records.line, ": a quote is never closed");
    if (cells.size() == 0) fail(op, name, " has a header and no rows");
    return TextCells::table_of(std::move(cells));
  });
}

}  // namespace data
}  // namespace reel
