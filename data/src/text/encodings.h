// Text in other encodings than UTF-8.
#pragma once

#include <string>

namespace reel::detail::table {

/// Returns false if some byte is not valid, and the text then ends before that.
bool recode_as_utf8(const char* op, std::string& text, const std::string& encoding);

}  // namespace reel::detail::table
