#include "text/numbers.h"

#include <fast_float/fast_float.h>

#include <cmath>

#include "text/amounts.h"
#include "text/cells.h"

namespace reel::detail::table {
namespace {

std::optional<double> plain_number(std::string_view cell, char mark) {
  if (mark == '.') return with_point(cell);
  return cell.find('.') == std::string_view::npos ? with_either_mark(cell) : std::nullopt;
}

/// The usual cell, with no call in between. Large tables spend most of their time here.
bool read_plain(std::string_view cell, double& out) {
  double value = 0;
  const auto [end, error] = fast_float::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value))
    return false;
  out = value;
  return true;
}

bool fits_unit(const Amount& amount, const std::optional<std::string>& unit) {
  if (!unit) return amount.is_simple;
  return amount.unit == *unit || amount.unit.empty() ||
         (unit->empty() && (amount.unit == "%" || is_currency(amount.unit)));
}

/// Whether a number with no unit surely has that of its column. 950 beside 1.2k does not.
bool may_lack_unit(double value, const std::string& unit, bool is_beside_unit) {
  if (unit == "%") return std::abs(value) <= 1;
  return value == 0 || !is_beside_unit || is_currency(unit);
}

}  // namespace

std::optional<bool> answer_in(std::string_view cell) {
  if (same_but_for_case(cell, "yes")) return true;
  if (same_but_for_case(cell, "no")) return false;
  return truth_in(cell);
}

NumberReader::Evidence::Evidence(const TextCells& cells, size_t column) {
  const std::string& text = cells.columns[column].text;
  if (text.find('.') == std::string::npos && text.find(',') == std::string::npos) return;
  bool has_hundreds = false, has_last_zero = false;
  for (size_t row = 0; row < cells.size() && !proven; ++row) {
    const std::optional<Amount> amount = amount_in(cells.cell(row, column));
    if (!amount) continue;
    const std::string_view digits = amount->digits;
    const size_t at = digits.find_first_of(".,");
    has_hundreds = has_hundreds || (at == std::string_view::npos && digits.size() == 3);
    if (at == std::string_view::npos) continue;
    const bool takes_point = with_mark(digits, '.').has_value();
    if (takes_point != with_mark(digits, ',').has_value()) {
      proven = takes_point ? '.' : ',';
      proof = row;
    } else {
      if (!unproven) first_unproven = row;
      unproven = !unproven || unproven == digits[at] ? digits[at] : '?';
      has_last_zero = has_last_zero || digits.ends_with('0');
    }
  }
  // A writer of 1.010 for 1.01 would also write 990.000. Tabs and bars tell nothing of the mark, so
  // with them 1.234 beside 990 is doubtful too.
  const bool separator_tells = cells.separator == ',' || cells.separator == ';';
  suggests_thousands = unproven && has_hundreds && (has_last_zero || !separator_tells);
}

NumberReader::NumberReader(const TextCells& cells, const Gaps& gaps,
                           const std::vector<size_t>& columns)
    : cells_(cells), gaps_(gaps) {
  if (cells.options.decimal_mark != 0) return;
  for (const size_t column : columns) {
    const Evidence& own = evidence_.try_emplace(column, cells, column).first->second;
    if (own.proven) proofs_.emplace(own.proven, column);
    suggests_thousands_ = suggests_thousands_ || own.suggests_thousands;
  }
}

std::optional<std::string> NumberReader::proof_of(char mark) const {
  if (!proofs_.contains(mark)) return {};
  return cells_.place(evidence_.at(proofs_.at(mark)).proof, proofs_.at(mark));
}

bool NumberReader::is_proven_anywhere(char mark) const {
  if (!marks_anywhere_) {
    marks_anywhere_.emplace();
    for (size_t column = 0; column < cells_.columns.size(); ++column) {
      const char proven = Evidence(cells_, column).proven;
      if (marks_anywhere_->find(proven) == std::string::npos) *marks_anywhere_ += proven;
    }
  }
  return marks_anywhere_->find(mark) != std::string::npos;
}

char NumberReader::mark_of(size_t column) const {
  if (cells_.options.decimal_mark != 0) return cells_.options.decimal_mark;
  const Evidence& own = evidence_.at(column);
  if (own.proven || !own.unproven) return own.proven ? own.proven : '.';
  if (proofs_.size() == 1) return proofs_.begin()->first;
  // Spreadsheets write semicolons between cells where the comma is the decimal mark.
  const bool is_usual = own.unproven == (cells_.separator == ';' ? ',' : '.');
  if (proofs_.empty() && ((is_usual && !suggests_thousands_) || is_proven_anywhere(own.unproven)))
    return own.unproven;
  cells_.refuse({cells_.place(own.first_unproven, column), " may have a decimal ",
                 own.unproven == ',' ? "comma" : "point", " or a thousands separator; ",
                 advice_on_marks});
}

Numbers NumberReader::read(size_t column, const std::optional<std::string>& unit) const {
  const char mark = mark_of(column);
  const bool has_codes = !gaps_.codes.cells().empty(), needs_unit = unit && !unit->empty();
  Numbers numbers{NumberColumn(cells_.size(), NAN)};
  std::vector<bool> has_unit(needs_unit ? cells_.size() : 0);
  bool has_any_unit = false;
  for (size_t row = 0; row < cells_.size(); ++row) {
    const std::string_view cell = cells_.cell(row, column);
    if (mark == '.' && !has_codes && read_plain(cell, numbers.values[row])) continue;
    const bool is_coded = has_codes && gaps_.is_missing(cell);
    std::optional<double> value = is_coded ? std::nullopt : plain_number(cell, mark);
    if (!value && !cells_.is_empty[row]) numbers.are_plain = false;
    if (!value && !is_coded && !cell.empty()) {
      const std::optional<Amount> amount = amount_in(cell);
      value = amount ? amount->value(mark) : std::optional<double>(answer_in(cell));
      if (amount && !value && cells_.options.decimal_mark == 0) {
        cells_.refuse({"has both marks in its numbers, in ",
                       cells_.place(evidence_.at(column).proof, column), " and in ",
                       cells_.place(row, column), "; ", advice_on_marks});
      }
      if (amount && !fits_unit(*amount, unit)) value.reset();
      if (value && amount && needs_unit && !amount->unit.empty())
        has_unit[row] = has_any_unit = true;
    }
    if (value) numbers.values[row] = *value;
  }
  for (size_t row = 0; row < has_unit.size(); ++row) {
    double& value = numbers.values[row];
    if (!has_unit[row] && !may_lack_unit(value, *unit, has_any_unit)) value = NAN;
  }
  return numbers;
}

}  // namespace reel::detail::table
