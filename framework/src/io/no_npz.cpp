// In place of npz.cpp, in a build without libzip.
#include "io/formats.h"

namespace reel::detail {

StateDict read_npz(const std::filesystem::path& path,
                   const std::function<bool(const std::string&)>& /*wanted*/) {
  refuse_absent("load", utf8_of(path), "REEL_NPZ");
}

void write_npz(const std::filesystem::path& path, const StateDict& /*tensors*/) {
  refuse_absent("save", utf8_of(path), "REEL_NPZ");
}

}  // namespace reel::detail
