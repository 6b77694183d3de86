#include "text/encodings.h"

#include <iconv.h>
#include <reel/detail/fail.h>

#include <cerrno>
#include <memory>
#include <utility>

namespace reel::detail::table {

bool recode_as_utf8(const char* op, std::string& text, const std::string& encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    fail(op, "there is no encoding \"", encoding, "\"; `iconv -l` lists them");
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> decoder(opened,
                                                                                  iconv_close);
  std::string bytes = std::exchange(text, {}), piece(1 << 16, '\0');
  text.reserve(bytes.size());
  char* in = bytes.data();
  for (size_t left = bytes.size(); left > 0;) {
    char* out = piece.data();
    size_t room = piece.size();
    const bool is_bad = iconv(opened, &in, &left, &out, &room) == SIZE_MAX && errno != E2BIG;
    text.append(piece.data(), out);
    if (is_bad) return false;
  }
  return true;
}

}  // namespace reel::detail::table
