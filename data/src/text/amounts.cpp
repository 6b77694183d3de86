#include "text/amounts.h"

#include <algorithm>
#include <cctype>

#include "text/cells.h"
#include "text/unicode.h"

namespace reel::detail::table {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr size_t longest_unit = 12;  // in bytes

/// What stands before or after the digits.
struct Affix {
  explicit Affix(std::string_view text) : rest(text) {
    for (const std::string_view space : {" ", "\xC2\xA0", "\xE2\x80\xAF"}) take(space);
    minuses = take("-") + take("−");
    pluses = take("+");
    openings = take("(");
    closings = take(")");
  }

  std::string rest;
  int minuses, pluses, openings, closings;

 private:
  int take(std::string_view sign) {
    int count = 0;
    for (size_t at = 0; (at = rest.find(sign, at)) != std::string::npos; ++count)
      rest.erase(at, sign.size());
    return count;
  }
};

bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) || (c & 0x80); }

/// Such as kg, km/h, °C or m2.
bool is_unit(std::string_view text) {
  const auto fits = [](char c) {
    return is_letter(c) || std::string_view("/.%$23").find(c) != std::string_view::npos;
  };
  return text.size() <= longest_unit && std::ranges::all_of(text, fits) &&
         (is_letter(text[0]) || text[0] == '%' || text[0] == '$');
}

/// Letter case and a plural make no other unit, except that mW is not MW.
std::string spelling_of(const std::string& unit) {
  std::string plain = folded(unit);
  if (unit.starts_with('M')) plain[0] = 'M';
  if (plain.size() > 3 && plain.ends_with('s')) plain.pop_back();
  return plain;
}

}  // namespace

// Any other letters before a number make it a code, as in INV1001.
bool is_currency(std::string_view unit) {
  constexpr std::string_view names =
      " aed ars aud brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr jpy krw mxn myr"
      " ngn nok nzd php pkr pln rmb ron rub sar sek sgd thb try twd uah usd vnd zar"
      " fr. kč kr kr. rm rp rs rs. zł ";
  if (unit.empty() || unit.size() > 6) return false;
  const bool is_sign = has_currency_sign(unit) && (!is_letter(unit.back()) || (unit.back() & 0x80));
  return is_sign || names.find(" " + folded(unit) + " ") != std::string_view::npos;
}

std::optional<double> Amount::value(char mark) const {
  const std::optional<double> size = with_mark(digits, mark);
  if (!size) return {};
  return (is_negative ? -*size : *size) / (unit == "%" ? 100 : 1);
}

std::optional<Amount> amount_in(std::string_view cell) {
  if (cell.size() > 400) return {};
  if (cell.find("\xEF\xBC") != std::string_view::npos) {  // the wide digits of East Asian keyboards
    const std::string narrow = in_plain_forms(cell);
    std::optional<Amount> amount = narrow != cell ? amount_in(narrow) : std::nullopt;
    if (amount) amount->is_simple = false;
    return amount;
  }
  size_t first = cell.find_first_of(decimal_digits);
  if (first == std::string_view::npos) {
    if (cell.find('-') == std::string_view::npos) return {};
    const Affix all(cell);
    if (all.minuses != 1 || !is_currency(all.rest)) return {};
    return Amount{"0", false, spelling_of(all.rest), false};
  }
  const bool has_power = (cell.ends_with("m2") || cell.ends_with("m3")) && first + 1 < cell.size();
  const size_t end = cell.find_last_of(decimal_digits, cell.size() - (has_power ? 2 : 1)) + 1;
  const bool starts_with_mark = first > 0 && (cell[first - 1] == '.' || cell[first - 1] == ',');
  if (starts_with_mark &&
      (first == 1 || !std::isalpha(static_cast<unsigned char>(cell[first - 2]))))
    --first;
  Amount amount{std::string(cell.substr(first, end - first))};
  if (!with_mark(amount.digits, '.') && !with_mark(amount.digits, ',')) return {};
  if (amount.digits.size() == cell.size()) return amount;

  std::string_view tail = cell.substr(end);
  const bool is_whole = tail.starts_with(".-") || tail.starts_with(",-");  // as in the price 10,-
  tail.remove_prefix(is_whole ? 2 : tail == "." || tail.starts_with(".%") ? 1 : 0);
  const Affix before(cell.substr(0, first)), after(tail);
  const int negations = before.minuses + after.minuses + before.openings;
  const auto is_symbol = [](const std::string& text) {
    return text.empty() || text == "%" || is_currency(text);
  };
  if (negations + before.pluses > 1 || before.openings != after.closings ||
      after.pluses + after.openings + before.closings > 0 || !is_symbol(before.rest) ||
      !(is_symbol(after.rest) || (after.minuses == 0 && is_unit(after.rest))))
    return {};
  amount.is_negative = negations == 1;
  amount.unit = spelling_of(before.rest + after.rest);
  constexpr std::string_view simple_units[] = {"", "$", "€", "£", "¥", "₹", "%"};
  amount.is_simple = !is_whole && after.minuses + before.openings == 0 &&
                     std::ranges::count(simple_units, amount.unit) > 0;
  return amount;
}

}  // namespace reel::detail::table
