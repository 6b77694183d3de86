#include <dlfcn.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <reel/detail/fail.h>
#include <reel/internal/system.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

#include "core/cpu_quota.h"
#include "system/posix.h"

namespace reel::detail::system {
namespace {

/// The module's full path: AddressSanitizer's dlopen would not search the program's RUNPATH.
std::string module_path() {
  if (const char* chosen = std::getenv("REEL_CUDA_MODULE")) return chosen;
  const char* name = "libreel_cuda.so";
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return name;
  std::vector<Dl_serinfo> memory(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, memory.data()) != 0) return name;
  const Dl_serpath* folders = memory[0].dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) {
    std::string path = std::string(folders[i].dls_name) + "/" + name;
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return name;
}

/// It is loaded when it is first needed, so other programs pay nothing for it. It gets a namespace
/// of its own, or a later request of the program for a library of that name would be given this
/// one.
void* lapack_library() {
  static void* const library = []() -> void* {
    // OpenBLAS maps a large buffer, and hangs if it cannot.
    constexpr size_t needed = size_t{256} << 20;
    void* const probe =
        mmap(nullptr, needed, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe == MAP_FAILED || munmap(probe, needed) != 0 || REEL_LAPACK[0] == 0) return nullptr;
    return dlmopen(LM_ID_NEWLM, REEL_LAPACK, RTLD_LAZY | RTLD_LOCAL);
  }();
  return library;
}

/// Holds back this thread's SIGPIPE while it lives.
class BlockedPipeSignal {
 public:
  BlockedPipeSignal() {
    sigemptyset(&pipe_signal_);
    sigaddset(&pipe_signal_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal_, &before_);
  }
  BlockedPipeSignal(const BlockedPipeSignal&) = delete;
  BlockedPipeSignal& operator=(const BlockedPipeSignal&) = delete;
  ~BlockedPipeSignal() {
    const int cause = errno;
    const timespec no_wait{};
    if (!sigismember(&before_, SIGPIPE)) sigtimedwait(&pipe_signal_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    errno = cause;
  }

 private:
  sigset_t pipe_signal_{}, before_{};
};

}  // namespace

int usable_cpus() {
  cpu_set_t cpus;
  const int allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
  // Threads beyond a quota use it up early, and then all stand still until the next period.
  return std::min(allowed, cpu_quota("/").value_or(allowed));
}

void* symbol_of_gpu_module(const char* name, std::string& why_none) {
  void* const library = dlopen(module_path().c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* const symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol)
    why_none = join("the CUDA back end did not load (", dlerror(),
                    "); build reel with a CUDA toolkit, or set REEL_CUDA_MODULE to its path");
  return symbol;
}

void* symbol_of_lapack(const char* name) {
  return lapack_library() ? dlsym(lapack_library(), name) : nullptr;
}

bool names_open_file(const std::filesystem::path& path) {
  struct statfs about{};
  return statfs((path.parent_path() / ".").c_str(), &about) == 0 &&
         about.f_type == PROC_SUPER_MAGIC;
}

const char* folder_of_open_files() { return "/proc/self/fd"; }

bool copy_attributes(const std::filesystem::path& from, const Descriptor& to) {
  fremovexattr(to.get(), "system.posix_acl_access");  // what the folder gives each new file
  std::string names(XATTR_LIST_MAX, '\0'), value(XATTR_SIZE_MAX, '\0');
  const ssize_t length = listxattr(from.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name < names.data() + std::max<ssize_t>(length, 0);
       name += std::strlen(name) + 1) {
    const ssize_t size = getxattr(from.c_str(), name, value.data(), value.size());
    if (size < 0 || fsetxattr(to.get(), name, value.data(), static_cast<size_t>(size), 0) != 0)
      return false;
  }
  return true;
}

bool reserve_room(const Descriptor& file, int64_t bytes) {
  return fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, bytes) == 0 || errno == EOPNOTSUPP;
}

int64_t write_quietly(const Descriptor& file, std::string_view bytes) {
  const BlockedPipeSignal blocked;
  return write(file.get(), bytes.data(), bytes.size());
}

}  // namespace reel::detail::system
