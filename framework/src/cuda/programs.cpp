#include "cuda/programs.h"

#include <nvrtc.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

namespace reel::detail::cuda {
namespace {

void check(nvrtcResult status, const std::string& log = {}) {
  if (status == NVRTC_SUCCESS) return;
  throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(status) + "\n" + log);
}

/// The newest that NVRTC knows, up to that of the card.
int nearest_architecture(int card) {
  int count = 0, nearest = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(static_cast<size_t>(count));
  check(nvrtcGetSupportedArchs(known.data()));
  for (const int each : known) nearest = each <= card ? std::max(nearest, each) : nearest;
  return nearest;
}

/// Machine code, or for a card that NVRTC does not know, PTX that the driver then assembles.
std::vector<char> code_of(const char* source) {
  const int card = architecture_of(current->device), nearest = nearest_architecture(card);
  const std::string target = std::string("--gpu-architecture=") +
                             (nearest == card ? "sm_" : "compute_") + std::to_string(nearest);
  // Without contraction, here and in nvcc's kernels, a chain rounds as its ops do one by one.
  const char* const options[] = {target.c_str(), "--std=c++20", "--fmad=false", "--minimal"};
  nvrtcProgram made = nullptr;
  check(nvrtcCreateProgram(&made, source, "reel.cu", 0, nullptr, nullptr));
  const std::shared_ptr<_nvrtcProgram> program(
      made, [](nvrtcProgram each) { nvrtcDestroyProgram(&each); });
  const nvrtcResult status =
      nvrtcCompileProgram(made, static_cast<int>(std::size(options)), options);
  size_t bytes = 0;
  check(nvrtcGetProgramLogSize(made, &bytes));
  std::string log(bytes, ' ');
  check(nvrtcGetProgramLog(made, log.data()));
  check(status, log);
  check((nearest == card ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(made, &bytes));
  std::vector<char> code(bytes);
  check((nearest == card ? nvrtcGetCUBIN : nvrtcGetPTX)(made, code.data()));
  return code;
}

/// The libraries that one device has used last, by their sources.
class LibraryCache {
 public:
  std::shared_ptr<const Library> find_or_compile(const std::string& source, int kernel_count) {
    auto found = entries_.find(source);
    if (found == entries_.end()) {
      auto library = std::make_shared<const Library>(source.c_str(), kernel_count);
      if (entries_.size() == capacity) {
        entries_.erase(std::ranges::min_element(
            entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
      }
      found = entries_.emplace(source, Entry{std::move(library)}).first;
    }
    found->second.last_use = ++clock_;
    return found->second.library;
  }

 private:
  struct Entry {
    std::shared_ptr<const Library> library;
    uint64_t last_use = 0;
  };
  static constexpr size_t capacity = 256;

  std::unordered_map<std::string, Entry> entries_;
  uint64_t clock_ = 0;
};

}  // namespace

std::shared_ptr<const Library> Library::of(const char* source, int kernel_count) {
  if (!current->libraries) current->libraries = std::make_shared<LibraryCache>();
  return static_cast<LibraryCache*>(current->libraries.get())
      ->find_or_compile(source, kernel_count);
}

Library::Library(const char* source, int kernel_count) : code_(code_of(source)) {
  cudaLibrary_t loaded = nullptr;
  check(cudaLibraryLoadData(&loaded, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  library_.reset(loaded, [](cudaLibrary_t each) {
    cudaStreamSynchronize(current->stream);  // its kernels may still be running
    cudaLibraryUnload(each);
  });
  for (int k = 0; k < kernel_count; ++k) {
    check(
        cudaLibraryGetKernel(&kernels_.emplace_back(), loaded, ("k" + std::to_string(k)).c_str()));
  }
}

void Library::launch(int kernel, int64_t threads, void* const* addresses) const {
  constexpr unsigned block = 256;
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(ceil_div(threads, block), 1 << 22));
  void* arguments[] = {const_cast<void**>(addresses), &threads};
  check(cudaLaunchKernel(static_cast<const void*>(kernels_[kernel]), blocks, block, arguments, 0,
                         current->stream));
}

// The context's lock keeps other threads off the stream, so that it can be captured itself, with
// cuBLAS and cuDNN still bound to it. The relaxed mode lets the pool grow meanwhile.
void Graph::capture(const char* (*work)(void*), void* context) {
  free_memory();  // which its earlier launches are done with before any later work starts
  check(cudaStreamBeginCapture(current->stream, cudaStreamCaptureModeRelaxed));
  current->graph_memory = &memory_;
  const char* const failure = work(context);
  current->graph_memory = nullptr;
  cudaGraph_t made = nullptr;
  check(cudaStreamEndCapture(current->stream, &made));
  const std::shared_ptr<CUgraph_st> captured(made, cudaGraphDestroy);
  if (failure) throw std::runtime_error(failure);
  if (executable_) {
    cudaGraphExecUpdateResultInfo outcome{};
    if (cudaGraphExecUpdate(executable_, made, &outcome) == cudaSuccess) return;
    cudaGetLastError();  // its nodes differ, as they may where addresses are aligned otherwise
    cudaGraphExecDestroy(std::exchange(executable_, nullptr));
  }
  check(cudaGraphInstantiate(&executable_, made, 0));
}

void Graph::free_memory() {
  for (const auto& [memory, bytes] : std::exchange(memory_, {})) current->deallocate(memory, bytes);
}

Graph::~Graph() {
  if (executable_) cudaGraphExecDestroy(executable_);
  free_memory();
}

void Graph::launch() const {
  ++current->counts.graph_launches;
  check(cudaGraphLaunch(executable_, current->stream));
}

}  // namespace reel::detail::cuda
