// Tables as they come, with text, dates and gaps, and their way into a network.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <filesystem>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

REEL_API_BEGIN

namespace reel::detail::table {
struct TextCells;
struct Encoding;
}  // namespace reel::detail::table

namespace reel::data {

/// How a date such as 03/04/2020 or 21-03-04 is read.
enum class DateOrder { unknown, day_first, month_first, year_first };

/// How a table is written. Most of these are needed only where a refusal asks for them.
struct TextTableOptions {
  /// Names that the table has. They tell its header from a title above it.
  std::vector<std::string> columns = {};
  int64_t header_line = 0;                    ///< the line of the column names, from 1
  char decimal_mark = 0;                      ///< '.' or ','
  DateOrder date_order = DateOrder::unknown;  ///< for dates that could be read in several ways
  int first_year = 0;              ///< of the hundred years that dates with two digits stand for
  std::string encoding = "UTF-8";  ///< of the file, by any name that iconv knows
  bool no_header = false;  ///< no line has the names; the columns are then "1", "2" and so on
  /// Each line below the header is a row, even one that looks like a total or like units.
  bool all_rows = false;
  /// The table's own codes for a missing value, such as "-999". An encoder remembers them.
  std::vector<std::string> missing = {};
  /// Cells that are values, though they look like such codes: "NA" for North America, or "-999".
  std::vector<std::string> not_missing = {};
};

/// The cells of a table, as text. Copies share them.
class TextTable {
 public:
  /// From rows that a program has made. A short row ends in empty cells.
  TextTable(const std::vector<std::string>& names,
            const std::vector<std::vector<std::string>>& rows,
            const TextTableOptions& options = {});

  /// The columns, as the header spells them.
  [[nodiscard]] const std::vector<std::string>& names() const;
  /// The number of rows.
  [[nodiscard]] int64_t size() const;
  /// The place of a column, whose name matches exactly or, failing that, in any letter case.
  [[nodiscard]] size_t column(std::string_view name) const;
  /// Without quotes or the spaces around it. It lasts as long as the table.
  [[nodiscard]] std::string_view cell(int64_t row, size_t column) const;
  /// Whether all cells of a row are empty, as in ",,".
  [[nodiscard]] bool is_empty(int64_t row) const;
  /// The rows in which that column's value is not missing. Among numbers, a cell such as "-" is.
  [[nodiscard]] std::vector<int64_t> rows_with(std::string_view name) const;
  /// For each line of the file that is no data, why it was left out: "line 32 is a total".
  [[nodiscard]] const std::vector<std::string>& skipped_lines() const;

 private:
  friend struct detail::table::TextCells;
  explicit TextTable(std::shared_ptr<const detail::table::TextCells> cells)
      : cells_(std::move(cells)) {}

  std::shared_ptr<const detail::table::TextCells> cells_;
};

/// Reads a file as `read_csv` does, and takes any text in its cells. A row of empty cells is kept
/// if it has data below it.
[[nodiscard]] TextTable read_text_table(const std::filesystem::path& path,
                                        const TextTableOptions& options = {});

/// What a target is taken for.
enum class Task {
  automatic,       ///< numbers if most of its cells are, and else classes
  classification,  ///< classes, even if they are numbers
  regression,      ///< numbers, even if they are few and have a unit
};

/// What a TableEncoder is told, where it should not decide for itself.
struct EncoderOptions {
  std::string target = {};  ///< the column to predict; by default none
  /// Each distinct target is a class, even numbers, and words that differ only in letter case.
  bool classes = false;
  /// The rows that medians, categories and scales are learned from; by default all with a target.
  std::vector<int64_t> training_rows = {};
  std::vector<std::string> ignore = {};       ///< columns to leave out
  std::vector<std::string> categorical = {};  ///< categories, though numbers or nearly unique
  std::vector<std::string> numeric = {};      ///< numbers with no logarithm; any text is missing
  std::vector<std::string> logarithmic = {};  ///< the same, with a logarithm
  int64_t min_count = 3;  ///< a category of fewer training rows is pooled with the other rare ones
  Task task = Task::automatic;  ///< unless `classes` is set
};

/// What a column has become.
enum class ColumnKind { left_out, number, boolean, date, category };

/// What a TableEncoder has found in one column.
struct ColumnReport {
  std::string name;
  ColumnKind kind = ColumnKind::left_out;
  int64_t inputs = 0;          ///< of the network, that come from it
  std::string treatment = {};  ///< in words
  std::string stray = {};      ///< a word among numbers or dates, which counts as missing
  bool looks_like_id = false;  ///< it is kept, though it is a new whole number in each row
};

/// Turns tables into a network's inputs, in two steps: `values` reads each cell as one number, and
/// `inputs` is tensor ops. docs/tables.md has the rules.
///
///     const TableEncoder encoder(table, {.target = "species"});
///     const Tensor x = encoder.inputs(encoder.values(table)).to(f32), y = encoder.targets(table);
class TableEncoder {
 public:
  /// Learns what to do with each column.
  explicit TableEncoder(const TextTable& table, const EncoderOptions& options = {});
  /// From what `to_json` gave.
  [[nodiscard]] static TableEncoder from_json(const std::string& text);
  /// All that it has learned.
  [[nodiscard]] std::string to_json() const;

  /// f64 [rows, columns], with NaN for a missing number, days since 1970 for a date, and its place
  /// for a category, or -1 if that is pooled. The columns are found by name.
  [[nodiscard]] Tensor values(const TextTable& table) const;
  /// f64 [rows, width()], from such values on any device: filled in, spread out and standardized.
  [[nodiscard]] Tensor inputs(const Tensor& values) const;
  /// [rows]: i64 classes, with -1 for one that is missing or unknown; or f64 numbers, with NaN.
  [[nodiscard]] Tensor targets(const TextTable& table) const;
  /// The rows whose target is not missing, by the first table's codes too.
  [[nodiscard]] std::vector<int64_t> rows_with_target(const TextTable& table) const;

  /// The columns of `values`.
  [[nodiscard]] std::vector<std::string> column_names() const;
  /// Empty if there is no target.
  [[nodiscard]] const std::string& target_name() const;
  /// Sorted; none for a numeric target.
  [[nodiscard]] const std::vector<std::string>& class_names() const;
  /// The number of inputs.
  [[nodiscard]] int64_t width() const;
  /// The last step of `inputs` is (x - shift) / scale.
  [[nodiscard]] Tensor shift() const;
  /// See `shift`.
  [[nodiscard]] Tensor scale() const;
  /// Each column of the first table but the target, in its order.
  [[nodiscard]] std::vector<ColumnReport> report() const;

 private:
  friend struct detail::table::Encoding;
  explicit TableEncoder(std::shared_ptr<const detail::table::Encoding> encoding)
      : encoding_(std::move(encoding)) {}

  std::shared_ptr<const detail::table::Encoding> encoding_;
};

/// Prints the report as a table. Neighbours that are treated alike share a line.
std::ostream& operator<<(std::ostream& out, const TableEncoder& encoder);

/// The encoder of a reel-train run on a table, from its folder or its checkpoint.
[[nodiscard]] TableEncoder load_encoder(const std::filesystem::path& run);

}  // namespace reel::data

REEL_API_END
