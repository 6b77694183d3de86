#include "source/library.h"

#include <reel/detail/fail.h>

#include <algorithm>
#include <cassert>
#include <charconv>
#include <cmath>
#include <cstring>

#include "kernels/launch.h"

namespace reel::detail::compiler::source {
namespace {

constexpr std::string_view prefix = "reel_";

constexpr std::string_view texts[] = {
#include "basics_text.inc"
    ,
#include "images_text.inc"
    ,
#include "matrices_text.inc"
    ,
#include "products_text.inc"
    ,
#include "rows_text.inc"
    ,
#include "fourier_text.inc"
    ,
#include "sequences_text.inc"
};
constexpr std::string_view special_text =
#include "special_text.inc"
    ;

bool is_in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// Replaces each word by what `change` makes of it.
std::string with_words(std::string_view text, const auto& change) {
  std::string changed;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = std::find_if_not(at, text.end(), is_in_word);
    changed += at == end ? std::string(1, *at) : change(std::string(at, end));
    at = std::max(end, at + 1);
  }
  return changed;
}

/// Calls `visit` with what follows each marker, up to `end` or the end of the text.
void each_piece(std::string_view text, std::string_view marker, std::string_view end,
                const auto& visit) {
  for (size_t at = text.find(marker); at != text.npos; at = text.find(marker, at)) {
    at += marker.size();
    visit(text.substr(at, text.find(end, at) - at));
  }
}

}  // namespace

Library::Library(std::string name) : name_(std::move(name)) {
  for (const std::string_view text : texts) {
    each_piece(text, "\n//: ", "\n//: ", [&](std::string_view part) {
      parts_.emplace(part.substr(0, part.find('\n')), part.substr(part.find('\n') + 1));
    });
  }
  std::set<std::string> special;
  each_piece(special_text, "\nREEL_FN double ", "\n}\n", [&](std::string_view function) {
    const std::string own = *special.emplace(function.substr(0, function.find('('))).first;
    std::string text = with_words(function, [&](const std::string& word) {
      return special.contains(word) ? join(prefix, "special_", word) : word;
    });
    for (size_t at = 0; (at = text.find("std::", at)) != text.npos;) text.erase(at, 5);
    parts_.emplace("special_" + own, join("static inline double ", text, "\n}\n"));
  });
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the parts refer to each other
std::string Library::use(std::string name, DType dtype) {
  for (const DType each : {u8, i32, i64, f32, f64}) {
    if (!name.ends_with(join("_", suffix_of(each)))) continue;
    name.replace(name.rfind('_'), name.npos, "_T");
    dtype = each;
  }
  const std::string stem = name.ends_with("_T") ? name.substr(0, name.size() - 2) : name;
  std::string own = join(name_, "_", stem, stem == name ? "" : join("_", suffix_of(dtype)));
  if (!defined_.insert(own).second) return own;
  const auto part = parts_.find(name);
  std::string text = part == parts_.end() ? "" : part->second;
  for (size_t k = 0; k < primitive_count && text.empty(); ++k) {
    const std::string primitive = primitives[k].name;
    if (stem == primitive || stem == "v" + primitive)
      text = definition_of(static_cast<Prim>(k), dtype, stem != primitive);
  }
  assert(!text.empty());
  text = resolved(text, dtype);
  definitions_ += text + "\n";
  return own;
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
std::string Library::resolved(std::string_view text, DType dtype) {
  return with_words(text,
                    [&](const std::string& word) -> std::string {  // NOLINT(misc-no-recursion)
                      if (word.starts_with(prefix)) return use(word.substr(prefix.size()), dtype);
                      if (word == "T") return use("element_T", dtype);
                      if (word == "V") return use("vector_T", dtype);
                      if (word == "W") return use("lanes_T", dtype);
                      if (word == "MASK") return use("mask_T", dtype);
                      if (word == "PLAIN") return plain_type_of(dtype);
                      if (word == "SIGNED") return dtype == f32 ? "int32_t" : "int64_t";
                      if (word == "UNSIGNED") return dtype == f32 ? "uint32_t" : "uint64_t";
                      return word;
                    });
}

std::string Library::function(const std::string& comment, bool may_fail, const std::string& rest) {
  const auto [found, is_new] = functions_.emplace(rest, join(name_, "_step", functions_.size()));
  if (is_new) {
    definitions_ += join("/* ", comment, " */\nstatic inline ", may_fail ? "int " : "void ",
                         found->second, rest, "\n");
  }
  return found->second;
}

std::string Library::constant(DType dtype, std::string_view bytes) {
  constexpr int64_t line_length = 8;
  const auto [found, is_new] =
      arrays_.emplace(std::pair(dtype, bytes), join(name_, "_constant", arrays_.size()));
  if (!is_new) return found->second;
  const auto size = static_cast<int64_t>(size_of(dtype)), count = std::ssize(bytes) / size;
  const std::string alignment = bytes.size() >= 64 ? resolved("reel_ALIGNED ", dtype) : "";
  definitions_ += join("static const ", plain_type_of(dtype), " ", found->second, "[",
                       std::max<int64_t>(count, 1), "] ", alignment, "= {");
  for (int64_t k = 0; k < count; ++k) {
    definitions_ += k % line_length == 0 ? "\n  " : " ";
    definitions_ += literal_of(dtype, bytes.data() + k * size) + ",";
  }
  definitions_ += count == 0 ? "0};\n\n" : "\n};\n\n";
  return found->second;
}

const char* suffix_of(DType dtype) {
  constexpr const char* suffixes[] = {"u8", "u8", "i32", "i64", "f32", "f64"};
  return suffixes[static_cast<size_t>(dtype)];
}

const char* plain_type_of(DType dtype) {
  constexpr const char* types[] = {"uint8_t", "uint8_t", "int32_t", "int64_t", "float", "double"};
  return types[static_cast<size_t>(dtype)];
}

std::string type_of(DType dtype) { return join(prefix, "element_", suffix_of(dtype)); }

std::string literal_of(DType dtype, const void* element) {
  return with_type(dtype, [&]<class T>(T value) -> std::string {
    std::memcpy(&value, element, sizeof value);
    if constexpr (std::is_integral_v<T>) {
      if (sizeof(T) > 1 && value == std::numeric_limits<T>::min())
        return sizeof(T) == 8 ? "INT64_MIN" : "INT32_MIN";
      return join(value);
    } else {
      if (!std::isfinite(value))
        return std::isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY";
      char digits[32];
      const std::string text(digits, std::to_chars(digits, std::end(digits), value).ptr);
      return join(text, text.find_first_of(".e") == text.npos ? ".0" : "",
                  sizeof(T) == 4 ? "f" : "");
    }
  });
}

std::string literal_of(double number, DType dtype) {
  const auto narrow = static_cast<float>(number);
  return dtype == f32 ? literal_of(f32, &narrow) : literal_of(f64, &number);
}

}  // namespace reel::detail::compiler::source
