// Makes the real NVRTC stop at PTX, which then takes the place of the binary. The linker sends the
// module's calls here. If REEL_PTX_CACHE names a folder, the PTX is kept there for later runs.
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;

// The module compiles one program at a time, under its lock. Static tensors may outlive these.
std::string& last_source = *new std::string;
std::string& last_ptx = *new std::string;

/// Where the PTX of the last source is kept, or an empty path.
fs::path cache_file(const std::vector<const char*>& options) {
  const char* folder = std::getenv("REEL_PTX_CACHE");
  if (!folder) return {};
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  std::string key = std::to_string(major) + "." + std::to_string(minor) + last_source;
  for (const char* option : options) key += option;
  return fs::path(folder) / (std::to_string(std::hash<std::string>()(key)) + ".ptx");
}

bool read_ptx(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  last_ptx = text.str();
  std::error_code ignored;  // scripts/test deletes the files that have not been used for long
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return !last_ptx.empty();
}

/// Tests run side by side, so a file gets its name only once it is whole. A failure is only a miss.
void write_ptx(const fs::path& file) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const fs::path partial = file.string() + "." + std::to_string(getpid());
  if (std::ofstream(partial) << last_ptx << std::flush) fs::rename(partial, file, ignored);
}

}  // namespace

extern "C" {
decltype(nvrtcCreateProgram) __real_nvrtcCreateProgram;
decltype(nvrtcCompileProgram) __real_nvrtcCompileProgram;
decltype(nvrtcGetPTXSize) __real_nvrtcGetPTXSize;
decltype(nvrtcGetPTX) __real_nvrtcGetPTX;

nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                                      int count, const char* const* headers,
                                      const char* const* names) {
  last_source = source;
  return __real_nvrtcCreateProgram(program, source, name, count, headers, names);
}

nvrtcResult __wrap_nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* given) {
  std::vector<const char*> options(given, given + count);
  // Newer targets have instructions that the interpreter lacks. An unknown one stays, and fails.
  int known_count = 0;
  nvrtcGetNumSupportedArchs(&known_count);
  std::vector<int> known(static_cast<size_t>(known_count));
  nvrtcGetSupportedArchs(known.data());
  for (const char*& option : options) {
    const auto is_named = [&](int each) {
      return std::string_view(option).ends_with("_" + std::to_string(each));
    };
    if (std::ranges::any_of(known, is_named)) option = "--gpu-architecture=compute_90";
  }
  const fs::path file = cache_file(options);
  if (!file.empty() && read_ptx(file)) return NVRTC_SUCCESS;

  nvrtcResult status = __real_nvrtcCompileProgram(program, count, options.data());
  size_t bytes = 0;
  if (status == NVRTC_SUCCESS) status = __real_nvrtcGetPTXSize(program, &bytes);
  last_ptx.resize(bytes);
  if (status == NVRTC_SUCCESS) status = __real_nvrtcGetPTX(program, last_ptx.data());
  if (status == NVRTC_SUCCESS && !file.empty()) write_ptx(file);
  return status;
}

nvrtcResult __wrap_nvrtcGetCUBINSize(nvrtcProgram /*program*/, size_t* bytes) {
  *bytes = last_ptx.size();
  return NVRTC_SUCCESS;
}

nvrtcResult __wrap_nvrtcGetCUBIN(nvrtcProgram /*program*/, char* binary) {
  last_ptx.copy(binary, last_ptx.size());
  return NVRTC_SUCCESS;
}

nvrtcResult __wrap_nvrtcGetPTXSize(nvrtcProgram program, size_t* bytes) {
  return __wrap_nvrtcGetCUBINSize(program, bytes);
}

nvrtcResult __wrap_nvrtcGetPTX(nvrtcProgram program, char* text) {
  return __wrap_nvrtcGetCUBIN(program, text);
}
}
