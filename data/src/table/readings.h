// Whole columns as numbers, with NaN for a cell that is missing or is something else. How a number
// or a date is written is settled for the table, and not for each cell.
#pragma once

#include "table/text_cells.h"

namespace reel::detail {

using Reading = std::vector<double>;

/// Missing, or what people and programs write for no number, such as "-", "None" or "#DIV/0!".
bool is_no_value(std::string_view cell);
/// True, False, Yes or No, in any letter case.
std::optional<bool> answer_in(std::string_view cell);
/// With either decimal mark, thousands separators, or a sign of currency or percent.
bool is_amount(std::string_view cell);

/// Percentages become fractions, and answers 1 and 0.
std::vector<Reading> numbers_in(const TextCells& cells, const std::vector<size_t>& columns);
/// Days since 1970. `order` is what to assume if the column does not tell, and becomes what it
/// tells.
Reading dates_in(const TextCells& cells, size_t column, data::DateOrder& order);

/// What tells two cells apart as categories: empty for a missing one.
std::string category_of(std::string_view cell);

}  // namespace reel::detail
