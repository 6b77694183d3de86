// Makes the real NVRTC stop at PTX, which then takes the place of the binary. The linker sends the
// module's calls here. Each source is compiled once, as many tests write the same.
#include <nvrtc.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

std::string* text = nullptr;  // the PTX of the program that was made last

}  // namespace

extern "C" {
decltype(nvrtcCreateProgram) __real_nvrtcCreateProgram;
decltype(nvrtcCompileProgram) __real_nvrtcCompileProgram;

nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                                      int count, const char* const* headers,
                                      const char* const* names) {
  static auto& by_source = *new std::map<std::string, std::string>;
  text = &by_source[source];
  return __real_nvrtcCreateProgram(program, source, name, count, headers, names);
}

nvrtcResult __wrap_nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* given) {
  if (!text->empty()) return NVRTC_SUCCESS;
  std::vector<const char*> options(given, given + count);
  for (const char*& option : options) {
    if (std::strcmp(option, "--gpu-architecture=sm_90") == 0)
      option = "--gpu-architecture=compute_90";
  }
  const nvrtcResult status = __real_nvrtcCompileProgram(program, count, options.data());
  size_t bytes = 0;
  if (status != NVRTC_SUCCESS || nvrtcGetPTXSize(program, &bytes) != NVRTC_SUCCESS) return status;
  text->resize(bytes);
  return nvrtcGetPTX(program, text->data());
}

nvrtcResult __wrap_nvrtcGetCUBINSize(nvrtcProgram /*program*/, size_t* bytes) {
  *bytes = text->size();
  return NVRTC_SUCCESS;
}

nvrtcResult __wrap_nvrtcGetCUBIN(nvrtcProgram /*program*/, char* binary) {
  text->copy(binary, text->size());
  return NVRTC_SUCCESS;
}
}
