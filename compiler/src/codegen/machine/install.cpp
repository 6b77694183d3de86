// Puts machine code into executable memory, where equal routines share it.
#include <asmjit/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "codegen/machine/listing.h"
#include "core/lifetime.h"
#include "core/process_lock.h"

#ifdef __linux__
/// cmake/MachineCode.cmake says why.
extern "C" [[gnu::visibility("hidden")]] FILE* const reel_asmjit_stderr = stderr;
#endif

namespace reel::detail::compiler {
namespace {

/// Executable memory that holds a copy of some code, unless the system has none to give.
class Installed {
 public:
  explicit Installed(const machine::Encoding& encoding) : spill_bytes(encoding.spill_bytes) {
    const std::lock_guard lock(process_mutex<Installed>());
    void* writable = nullptr;
    if (allocator().alloc(&memory_, &writable, encoding.bytes.size()) != asmjit::kErrorOk) return;
    std::memcpy(writable, encoding.bytes.data(), encoding.bytes.size());
    entry = reinterpret_cast<decltype(entry)>(static_cast<char*>(memory_) + encoding.entry);
  }
  Installed(const Installed&) = delete;
  Installed& operator=(const Installed&) = delete;
  ~Installed() {
    const std::lock_guard lock(process_mutex<Installed>());
    if (entry) allocator().release(memory_);
  }

  void (*entry)(void* const* addresses) = nullptr;
  int64_t spill_bytes;

 private:
  /// It outlives static programs. It keeps no empty pages, which would be lost with the library.
  static asmjit::JitAllocator& allocator() {
    static constexpr asmjit::JitAllocator::CreateParams settings{
        .options = asmjit::JitAllocatorOptions::kImmediateRelease};
    static NeverDestroyed<asmjit::JitAllocator> only(&settings);
    return only.value;
  }

  void* memory_ = nullptr;
};

class MachineKernel final : public FusedKernel {
 public:
  explicit MachineKernel(std::shared_ptr<const Installed> code) : code_(std::move(code)) {
    machine_code = code_->entry;
    spill_bytes = code_->spill_bytes;
  }
  void run(void* const* addresses) const override { machine_code(addresses); }

 private:
  std::shared_ptr<const Installed> code_;
};

/// The code of the latest routines, which programs keep for as long as they need it.
class Cache {
 public:
  static Cache& instance() {
    static NeverDestroyed<Cache> only;
    return only.value;
  }

  Cache() {
    at_unload([] { instance().clear(); });
  }

  std::shared_ptr<const Installed> code_for(const Routine& routine, int vector_bytes) {
    Key key = routine.instructions;
    key.push_back({.operand = vector_bytes, .number = routine.count});
    if (routine.product) {
      const auto [m, n, k, a_row, a_step, b_step, b_column] = *routine.product;
      for (const int64_t number :
           {m, n, k, a_row, a_step, b_step, b_column, std::ssize(routine.operands)})
        key.push_back({.number = number});
    }
    {
      const std::lock_guard lock(process_mutex<Cache>());
      if (const auto found = codes_.find(key); found != codes_.end()) return found->second;
    }
    auto code = std::make_shared<const Installed>(
        machine::encode(machine::translate(routine, vector_bytes)));
    Codes dropped;  // outside of the lock
    const std::lock_guard lock(process_mutex<Cache>());
    if (instruction_count_ > most_instructions) {
      dropped.swap(codes_);
      instruction_count_ = 0;
    }
    instruction_count_ += key.size() + (routine.product ? 16 : 1) * instructions_worth_a_routine;
    codes_.emplace(std::move(key), code);
    return code;
  }

 private:
  void clear() {
    Codes dropped;  // outside of the lock
    const std::lock_guard lock(process_mutex<Cache>());
    dropped.swap(codes_);
  }

  using Key = std::vector<Routine::Instruction>;
  using Codes = std::unordered_map<Key, std::shared_ptr<const Installed>, BytesHash>;
  static constexpr size_t most_instructions = 32768, instructions_worth_a_routine = 32;

  Codes codes_;
  size_t instruction_count_ = 0;
};

bool is_allowed() {
  const char* setting = std::getenv("REEL_MACHINE_CODE");
  return (!setting || std::strcmp(setting, "0") != 0) &&
         asmjit::VirtMem::hardenedRuntimeInfo().flags ==
             asmjit::VirtMem::HardenedRuntimeFlags::kNone;
}

}  // namespace

int machine_vector_bytes() {
  static const bool allowed = is_allowed();
  return allowed && host::simd().vector_bytes >= 32 ? host::simd().vector_bytes : 0;
}

std::unique_ptr<FusedKernel> as_machine_code(const Routine& routine) {
  const int vector_bytes = machine_vector_bytes();
  const auto folds =
      std::ranges::count(routine.instructions, Routine::Kind::fold, &Routine::Instruction::kind);
  if (vector_bytes == 0 || folds > machine::most_totals) return nullptr;
  std::shared_ptr<const Installed> code = Cache::instance().code_for(routine, vector_bytes);
  return code->entry ? std::make_unique<MachineKernel>(std::move(code)) : nullptr;
}

}  // namespace reel::detail::compiler
