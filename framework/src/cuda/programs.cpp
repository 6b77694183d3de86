#include "cuda/programs.h"

#include <nvrtc.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <unordered_map>

namespace reel::detail::cuda {
namespace {

void check(nvrtcResult status, const std::string& log = {}) {
  if (status == NVRTC_SUCCESS) return;
  throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(status) + "\n" + log);
}

std::vector<char> cubin_of(const char* source) {
  int major = 0, minor = 0;
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current->device));
  cuda::check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, current->device));
  const std::string target = "--gpu-architecture=sm_" + std::to_string(10 * major + minor);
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
  check(nvrtcGetCUBINSize(made, &bytes));
  std::vector<char> cubin(bytes);
  check(nvrtcGetCUBIN(made, cubin.data()));
  return cubin;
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

Library::Library(const char* source, int kernel_count) : cubin_(cubin_of(source)) {
  cudaLibrary_t loaded = nullptr;
  check(cudaLibraryLoadData(&loaded, cubin_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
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
std::unique_ptr<Graph> Graph::capture(bool (*work)(void*), void* context) {
  auto graph = std::make_unique<Graph>();
  check(cudaStreamBeginCapture(current->stream, cudaStreamCaptureModeRelaxed));
  current->graph_memory = &graph->memory_;
  const bool has_worked = work(context);
  current->graph_memory = nullptr;
  cudaGraph_t captured = nullptr;
  const bool is_made = cudaStreamEndCapture(current->stream, &captured) == cudaSuccess &&
                       has_worked &&
                       cudaGraphInstantiate(&graph->executable_, captured, 0) == cudaSuccess;
  if (captured) cudaGraphDestroy(captured);
  cudaGetLastError();
  return is_made ? std::move(graph) : nullptr;
}

Graph::~Graph() {
  if (executable_) cudaGraphExecDestroy(executable_);
  for (const auto& [memory, bytes] : memory_) current->deallocate(memory, bytes);
}

void Graph::launch() const { check(cudaGraphLaunch(executable_, current->stream)); }

}  // namespace reel::detail::cuda
