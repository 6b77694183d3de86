// In place of encodings.cpp, in a build without iconv.
#include <reel/internal/read_file.h>

#include "text/encodings.h"

namespace reel::detail::table {

bool recode_as_utf8(const char* op, std::string& /*text*/, const std::string& encoding) {
  refuse_absent(op, join("the encoding \"", encoding, "\""), "REEL_ENCODINGS");
}

}  // namespace reel::detail::table
