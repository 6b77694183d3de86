// reel-fuzz --target=NAME [libFuzzer's flags] [FOLDER | FILE...]: fuzzes one target from its seeds
// and the inputs under faults/NAME, or runs it on the given files.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include "target.h"

namespace fs = std::filesystem;

namespace reel::fuzz {
namespace {

/// In memory where that is possible, since each save syncs its file.
struct ScratchFolder {
  ScratchFolder() {
    const fs::path parent = fs::is_directory("/dev/shm") ? "/dev/shm" : fs::temp_directory_path();
    path = parent / "reel-fuzz-XXXXXX";
    require(mkdtemp(path.data()) != nullptr, "a scratch folder can be made");
  }
  ~ScratchFolder() { fs::remove_all(path); }

  std::string path;
};

const Target* chosen = nullptr;

}  // namespace

fs::path scratch(const std::string& name) {
  static const ScratchFolder folder;
  return fs::path(folder.path) / name;
}

fs::path written(const std::string& name, std::string_view bytes) {
  std::ofstream(scratch(name), std::ios::binary) << bytes;
  return scratch(name);
}

std::string contents_of(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

void require(bool holds, const char* claim) {
  if (holds) return;
  std::cerr << "reel-fuzz: it is not true that " << claim << '\n';
  std::abort();
}

std::string bits_of(const Tensor& x) {
  if (!x.defined()) return "undefined";
  std::string bits(static_cast<size_t>(x.numel()) * size_of(x.dtype()), '\0');
  detail::read_bytes("bits_of", x, bits.data());
  require(x.dtype() != boolean || bits.find_first_not_of("\0\1", 0, 2) == std::string::npos,
          "a bool is 0 or 1");
  const Shape shape = x.shape();
  bits.append(reinterpret_cast<const char*>(shape.begin()), shape.size() * sizeof(int64_t));
  return bits + static_cast<char>(x.ndim()) + static_cast<char>(x.dtype());
}

std::string bits_of(const StateDict& tensors) {
  std::string bits;
  for (const auto& [name, x] : tensors) bits.append(name).append(bits_of(x));
  return bits;
}

}  // namespace reel::fuzz

using namespace reel::fuzz;

extern "C" {

// The linker sends reel's requests for memory here. A machine with no room for a large tensor keeps
// each run short, and makes the library show that it survives a refusal.
void* __real_aligned_alloc(size_t alignment, size_t bytes);
void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  return bytes > size_t{1} << 20 ? nullptr : __real_aligned_alloc(alignment, bytes);
}

// Each exception makes ASan sweep its fake stack, which would take most of the time.
const char* __asan_default_options() { return "detect_stack_use_after_return=0"; }

int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::map<std::string, const Target*> targets{
      {"csv", &csv},     {"idx", &idx}, {"image", &image},
      {"model", &model}, {"npy", &npy}, {"npz", &npz},
      {"onnx", &onnx},   {"ops", &ops}, {"safetensors", &safetensors}};
  static std::vector<std::string> words(*argv, *argv + *argc);
  const std::string flag = "--target=";
  const std::string name =
      *argc > 1 && words[1].starts_with(flag) ? words[1].substr(flag.size()) : "";
  if (!targets.contains(name)) {
    std::cerr << "reel-fuzz: the first argument must be --target= and one of";
    for (const auto& [each, target] : targets) std::cerr << ' ' << each;
    std::cerr << '\n';
    std::exit(2);
  }
  chosen = targets.at(name);
  words.erase(words.begin() + 1);
  reel::set_num_threads(1);

  // libFuzzer writes into the first folder alone: the caller's, or else that of the seeds.
  if (words.size() == 1 || !fs::is_regular_file(words.back())) {
    fs::create_directory(words.emplace_back(scratch("seeds")));
    for (int count = 0; const std::string& seed : chosen->seeds())
      written("seeds/" + std::to_string(count++), seed);
    if (const fs::path faults = fs::path(REEL_FAULTS) / name; fs::exists(faults))
      words.push_back(faults);
  }
  static std::vector<char*> pointers(words.size() + 1);
  for (size_t k = 0; k < words.size(); ++k) pointers[k] = words[k].data();
  *argc = static_cast<int>(words.size());
  *argv = pointers.data();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
}
