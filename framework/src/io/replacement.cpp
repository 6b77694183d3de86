// The parts that are the same on every system. The others are in framework/src/system.
#include "io/replacement.h"

#include <reel/internal/checks.h>
#include <reel/internal/system.h>
#include <reel/shaping.h>

#include <cerrno>
#include <cstring>

namespace reel::detail {

Replacement::~Replacement() {
  file_ = {};
  std::error_code ignored;
  if (!temporary_.empty()) std::filesystem::remove(temporary_, ignored);
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) fail(op_, "cannot write ", utf8_of(path_), ": ", std::strerror(errno));
}

void Replacement::write(std::string_view bytes) { check(write_all(file_, bytes)); }

HostBytes::HostBytes(const Tensor& tensor) : packed_(contiguous(read_on_host("save", tensor))) {}

std::string_view HostBytes::view() const {
  return {layout_of(packed_).as<char>(),
          static_cast<size_t>(packed_.numel()) * size_of(packed_.dtype())};
}

}  // namespace reel::detail
