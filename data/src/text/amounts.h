// A number as people write it: with a sign in any usual place, and a unit around it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reel::detail::table {

struct Amount {
  /// With that decimal mark. A percentage gives its fraction.
  [[nodiscard]] std::optional<double> value(char mark) const;

  std::string digits;  // with their marks, and with no sign
  bool is_negative = false;
  std::string unit = {};  // spelled in one way; empty if there is none
  /// It has only a sign in front and one of $ € £ ¥ ₹ %, which is all that version 1 of the encoder
  /// has learned from.
  bool is_simple = true;
};

/// Such as 1,200, −3, 12%, US$1,200.00, $(80.25), 49.25-, 900 kg, or the $- that stands for 0.
std::optional<Amount> amount_in(std::string_view cell);

/// Whether a unit is a currency. A spreadsheet may leave that off some cells of a column.
bool is_currency(std::string_view unit);

}  // namespace reel::detail::table
