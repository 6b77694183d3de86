// host PLUGIN: a program that knows nothing of reel loads and unloads a plug-in. Each time, the
// plug-in must really go, with its threads, its memory and its thread-local keys.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include <chrono>
#include <filesystem>
#include <latch>
#include <thread>

#include "expect.h"

namespace {

class Plugin {
 public:
  explicit Plugin(const char* path) : path_(path), handle_(dlopen(path, RTLD_NOW)) {
    EXPECT(handle_ || !std::puts(dlerror()));
  }

  void work() const { reinterpret_cast<void (*)()>(dlsym(handle_, "plugin_work"))(); }

  void unload() const {
    EXPECT(dlclose(handle_) == 0);
    EXPECT(!dlopen(path_, RTLD_NOW | RTLD_NOLOAD));
  }

 private:
  const char* path_;
  void* handle_;
};

void call_and_unload(const char* path) {
  const Plugin plugin(path);
  plugin.work();
  plugin.unload();
}

void unload_on_a_new_thread(const char* path) {
  const Plugin plugin(path);
  std::thread(&Plugin::work, plugin).join();
  std::thread(&Plugin::unload, plugin).join();
}

void unload_before_the_caller_ends(const char* path) {
  const Plugin plugin(path);
  std::latch has_worked(1), is_unloaded(1);
  const std::jthread caller([&] {
    plugin.work();
    has_worked.count_down();
    is_unloaded.wait();
  });
  has_worked.wait();
  plugin.unload();
  is_unloaded.count_down();
}

/// The system lists a thread for a moment after it has been joined.
bool is_soon_alone() {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) == 1) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

size_t heap_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

pthread_key_t first_free_key() {
  pthread_key_t key{};
  EXPECT(pthread_key_create(&key, nullptr) == 0 && pthread_key_delete(key) == 0);
  return key;
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  call_and_unload(argv[1]);
  const pthread_key_t key = first_free_key();
  for (const auto story :
       {call_and_unload, unload_on_a_new_thread, unload_before_the_caller_ends}) {
    const size_t before = heap_in_use();
    for (int round = 0; round < 5; ++round) story(argv[1]);
    EXPECT(is_soon_alone());
    EXPECT(heap_in_use() < before + 1'000'000);  // a round takes over 30 MB
  }
  EXPECT(first_free_key() == key);
}
