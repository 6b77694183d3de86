// Blocks run one after the other, and so do a block's warps between its barriers. Within a warp,
// the lanes that are furthest behind run together, which joins them again after a branch.
#include "execution.h"

#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cstdio>
#include <cstring>
#include <map>

#include "memory.h"

namespace ptx {
namespace {

std::string readable(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

struct Warp {
  unsigned first_thread;
  Registers registers;
  Mask live;
  Mask waiting = 0;  // at a barrier or a shuffle, which is where their positions stay
  int64_t issued = 0;
  uint32_t positions[warp_size] = {};

  void move(Mask lanes, uint32_t position) {
    for_each_lane(lanes, [&](int lane) { positions[lane] = position; });
  }

  [[nodiscard]] Mask lanes_at(uint32_t position, Mask among) const {
    Mask found = 0;
    for (int lane = 0; lane < warp_size; ++lane) found |= Mask{positions[lane] == position} << lane;
    return found & among;
  }

  [[nodiscard]] uint32_t first_position(Mask among) const {
    uint32_t first = UINT32_MAX;
    for_each_lane(among, [&](int lane) { first = std::min(first, positions[lane]); });
    return first;
  }
};

/// A write to pinned memory that the host may not see yet. It must precede a fence of the thread
/// that signals, by the order of one thread or through a barrier.
struct PinnedWrite {
  Stamp block;
  unsigned first_thread;  // of the writer's warp
  Mask ordered_before;    // the lanes of that warp whose fence would publish it
  bool has_passed_barrier = false;
  std::vector<Stamp> fenced_by = {};
};

class Grid {
 public:
  Grid(const Kernel& kernel, unsigned blocks, unsigned threads, const std::vector<char>& parameters)
      : kernel_(kernel),
        blocks_(blocks),
        threads_(threads),
        parameters_(parameters),
        local_(threads * kernel.local_bytes) {
    visitor_.launch = memory().start_launch();
  }

  Counts run() {
    for (block_ = 0; block_ < blocks_; ++block_) run_block();
    counts_.launches = 1;
    counts_.blocks = blocks_;
    return counts_;
  }

  [[nodiscard]] std::string place() const {
    return "\n  in " + readable(kernel_.name) + "\n  at " + std::string(instruction_->text) +
           "\n  block " + std::to_string(block_) + ", thread " + std::to_string(thread_);
  }

 private:
  void run_block() {
    static auto& all_registers = *new std::vector<Lanes>;
    const auto each = static_cast<size_t>(kernel_.register_count);
    all_registers.resize(std::max(all_registers.size(), each * (threads_ / warp_size + 1)));
    if (kernel_.shared_bytes > 0) shared_ = Region(kernel_.shared_bytes);
    visitor_.block = visitor_.barrier = memory().take_stamps(threads_);
    warps_.clear();
    for (unsigned first = 0; first < threads_; first += warp_size) {
      // With no barrier a warp ends before the next one starts, and they can share their registers.
      Lanes* const own = all_registers.data() + (kernel_.has_barrier ? warps_.size() * each : 0);
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        own[thread_index].at[lane] = first + lane;
        own[block_size].at[lane] = threads_;
        own[block_index].at[lane] = block_;
        own[grid_size].at[lane] = blocks_;
      }
      const Mask live = ~Mask{0} >> (warp_size - std::min<unsigned>(warp_size, threads_ - first));
      run_warp(warps_.emplace_back(Warp{first, {own, kernel_.constants.data()}, live}));
    }
    while (pass_barrier()) {
      for (Warp& warp : warps_) run_warp(warp);
    }
    for (const Warp& warp : warps_)
      counts_.longest_warp = std::max(counts_.longest_warp, warp.issued);
  }

  /// False if all threads have ended.
  bool pass_barrier() {
    const auto waiter =
        std::ranges::find_if(warps_, [](const Warp& warp) { return warp.live != 0; });
    if (waiter == warps_.end()) return false;
    const uint32_t position = waiter->first_position(waiter->live);
    instruction_ = &kernel_.code[position];
    if (instruction_->kind != Kind::barrier) fault("it waits for lanes that never come");
    unsigned arrived = 0;
    for (Warp& warp : warps_) {
      arrived += std::popcount(warp.lanes_at(position, warp.live));
      warp.move(warp.live, position + 1);
      warp.waiting = 0;
    }
    if (arrived != threads_) fault("a barrier that some threads of the block do not reach");
    visitor_.barrier = memory().take_stamps(threads_);
    for (PinnedWrite& write : pinned_writes_) write.has_passed_barrier = true;
    return true;
  }

  void run_warp(Warp& warp) {
    while (const Mask ready = warp.live & ~warp.waiting) {
      const uint32_t position = warp.first_position(ready);
      const Mask lanes = warp.lanes_at(position, ready);
      run_lanes(warp, lanes, position, warp.first_position(ready & ~lanes));
    }
  }

  static Mask enabled(const Instruction& instruction, const Warp& warp, Mask lanes) {
    if (instruction.guard == sink) return lanes;
    const Lanes& predicate = warp.registers[instruction.guard];
    Mask holds = 0;
    for (int lane = 0; lane < warp_size; ++lane)
      holds |= static_cast<Mask>(predicate.at[lane] & 1) << lane;
    return lanes & (instruction.is_guard_negated ? ~holds : holds);
  }

  /// Until they part, wait, end, or catch up with the lanes at `next`.
  void run_lanes(Warp& warp, Mask lanes, uint32_t position, uint32_t next) {
    const int count = std::popcount(lanes);
    while (position < next) {
      const Instruction& instruction = *(instruction_ = &kernel_.code[position++]);
      const Mask active = enabled(instruction, warp, lanes);
      ++warp.issued;
      counts_.instructions += count;
      if (active == 0) continue;
      switch (instruction.kind) {
        case Kind::compute:
          compute(instruction, warp, active);
          break;
        case Kind::load:
        case Kind::store:
        case Kind::compare_and_swap:
          access(instruction, warp, active);
          break;
        case Kind::fence:
          publish(warp, active);
          break;
        case Kind::branch:
          if (active == lanes) {
            position = static_cast<uint32_t>(instruction.offset);
            break;
          }
          warp.move(lanes, position);
          return warp.move(active, static_cast<uint32_t>(instruction.offset));
        case Kind::exit:
          warp.live &= ~lanes;
          return;
        default:
          warp.move(lanes, position);
          warp.move(active, position - 1);
          warp.waiting |= active;
          if (instruction.kind != Kind::barrier) meet(instruction, warp, position - 1);
          return;
      }
    }
    warp.move(lanes, position);
  }

  static void compute(const Instruction& instruction, const Warp& warp, Mask lanes) {
    if (instruction.rounding != FE_TONEAREST) std::fesetround(instruction.rounding);
    instruction.compute(instruction, warp.registers, lanes);
    if (instruction.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  }

  /// Carries out a shuffle or a warp's barrier for the lanes whose partners have all arrived.
  void meet(const Instruction& instruction, Warp& warp, uint32_t position) {
    const Mask arrived = warp.lanes_at(position, warp.waiting);
    const auto in = [&](int k, int lane) {
      return static_cast<uint32_t>(warp.registers[instruction.in[k]].at[lane]);
    };
    const Lanes values = warp.registers[instruction.in[0]];
    for_each_lane(arrived, [&](int lane) {
      thread_ = warp.first_thread + lane;
      const Mask members = in(3, lane), own = Mask{1} << lane;
      if (!(members & own)) fault("a lane that is not in its own mask");
      if ((members & arrived) != members) return;
      if (instruction.kind == Kind::shuffle) {
        if (in(2, lane) != warp_size - 1) fault("a shuffle within a part of a warp is unknown");
        const uint32_t source = (lane ^ in(1, lane)) % warp_size;
        if (!(members >> source & 1)) fault("a shuffle from a lane that is not in its mask");
        warp.registers.own[instruction.out[0]].at[lane] = values.at[source];
        warp.registers.own[instruction.out[1]].at[lane] = 1;
      } else {  // a shuffle orders no memory
        for (PinnedWrite& write : pinned_writes_) {
          if (write.first_thread == warp.first_thread && (write.ordered_before & members))
            write.ordered_before |= own;
        }
      }
      warp.waiting &= ~own;
      warp.positions[lane] = position + 1;
    });
  }

  void publish(const Warp& warp, Mask lanes) {
    for (PinnedWrite& write : pinned_writes_) {
      if (write.block != visitor_.block) continue;
      const Mask ordered = write.has_passed_barrier                  ? lanes
                           : write.first_thread == warp.first_thread ? write.ordered_before & lanes
                                                                     : 0;
      for_each_lane(ordered, [&](int lane) {
        write.fenced_by.push_back(visitor_.block + warp.first_thread + lane);
      });
    }
  }

  /// The host takes a volatile store as the sign that the other writes are there.
  void note_pinned_write(const Instruction& instruction) {
    for (const PinnedWrite& write : pinned_writes_) {
      if (instruction.is_volatile &&
          std::ranges::count(write.fenced_by, visitor_.block + thread_) == 0)
        fault("a signal to the host that no fence orders after the data");
    }
    pinned_writes_.push_back(
        {visitor_.block, thread_ / warp_size * warp_size, Mask{1} << thread_ % warp_size});
  }

  char* locate(const Instruction& instruction, uint64_t address, size_t bytes, Use use) {
    Space space = instruction.space;
    if (space == Space::generic) {
      space = Space::global;
      for (const Space other : {Space::shared, Space::local, Space::parameter}) {
        if (address >> 56 == window_of(other) >> 56) space = other;
      }
      address -= window_of(space);
    }
    if (address % bytes != 0) fault("a misaligned address");
    visitor_.own = visitor_.barrier + thread_;
    if (space == Space::shared)
      return shared_.reach(static_cast<uint32_t>(address), bytes, use, visitor_);
    if (space == Space::global) {
      ++(use == Use::read ? counts_.loads : counts_.stores);
      (use == Use::read ? counts_.loaded_bytes : counts_.stored_bytes) +=
          static_cast<int64_t>(bytes);
      if (use == Use::write && memory().is_pinned(address, bytes)) note_pinned_write(instruction);
      return memory().reach(address, bytes, use, visitor_);
    }
    const size_t size = space == Space::local ? kernel_.local_bytes : parameters_.size();
    if (address >= size || address + bytes > size)
      fault("out of bounds of local memory or the parameters");
    if (space == Space::local) return local_.data() + thread_ * size + address;
    if (use != Use::read) fault("a write to a kernel's parameter");
    return const_cast<char*>(parameters_.data()) + address;
  }

  static uint64_t item_at(const char* place, const Instruction& instruction) {
    const auto read = [&]<class T>(T value) {
      std::memcpy(&value, place, sizeof value);
      return instruction.is_signed
                 ? static_cast<uint64_t>(static_cast<std::make_signed_t<T>>(value))
                 : value;
    };
    const int bytes = instruction.item_bytes;
    return bytes == 4   ? read(uint32_t{})
           : bytes == 8 ? read(uint64_t{})
           : bytes == 1 ? read(uint8_t{})
                        : read(uint16_t{});
  }

  void access(const Instruction& instruction, const Warp& warp, Mask lanes) {
    const Registers registers = warp.registers;
    const size_t item = instruction.item_bytes;
    const Use use = instruction.kind == Kind::load    ? Use::read
                    : instruction.kind == Kind::store ? Use::write
                                                      : Use::atomic;
    char* place = nullptr;
    uint64_t last_address = 0;
    for_each_lane(lanes, [&](int lane) {
      thread_ = warp.first_thread + lane;
      const uint64_t address = registers[instruction.in[0]].at[lane] + instruction.offset;
      if (!place || instruction.space != Space::parameter || address != last_address)
        place = locate(instruction, last_address = address, item * instruction.items, use);
      for (int k = 0; k < instruction.items; ++k) {
        const uint64_t given = registers[instruction.in[k + 1]].at[lane];
        if (use == Use::write) {
          std::memcpy(place + k * item, &given, item);
          continue;
        }
        const uint64_t found = item_at(place + k * item, instruction);
        if (use == Use::atomic && std::memcmp(place, &given, item) == 0)
          std::memcpy(place, &registers[instruction.in[2]].at[lane], item);
        registers.own[instruction.out[k]].at[lane] = found;
      }
    });
  }

  const Kernel& kernel_;
  unsigned blocks_, threads_, block_ = 0, thread_ = 0;
  const std::vector<char>& parameters_;
  std::vector<char> local_;
  Region shared_{0};
  std::vector<Warp> warps_;
  Visitor visitor_;
  std::vector<PinnedWrite> pinned_writes_;
  const Instruction* instruction_ = nullptr;
  Counts counts_;
};

const Grid* running = nullptr;

void add_to_profile(const std::string& kernel, const Counts& more) {
  static auto& all = *new std::map<std::string, Counts>;
  if (all.empty()) {
    std::atexit([] {
      std::fputs("launches instructions longest_warp loaded_bytes stored_bytes kernel\n", stderr);
      for (const auto& [name, each] : all) {
        std::fprintf(stderr, "%8ld %12ld %12ld %12ld %12ld %s\n", each.launches, each.instructions,
                     each.longest_warp, each.loaded_bytes, each.stored_bytes,
                     readable(name).c_str());
      }
    });
  }
  all[kernel].add(more);
}

}  // namespace

void fault(const std::string& what) {
  std::fprintf(stderr, "PTX fault: %s%s\n", what.c_str(), running ? running->place().c_str() : "");
  std::abort();
}

void Counts::add(const Counts& more) {
  for (const auto total :
       {&Counts::launches, &Counts::blocks, &Counts::library_calls, &Counts::instructions,
        &Counts::loads, &Counts::loaded_bytes, &Counts::stores, &Counts::stored_bytes})
    this->*total += more.*total;
  longest_warp = std::max(longest_warp, more.longest_warp);
}

Counts& counts() {
  static Counts all;
  return all;
}

void run_kernel(const Kernel& kernel, unsigned blocks, unsigned threads,
                const std::vector<char>& parameters) {
  Grid grid(kernel, blocks, threads, parameters);
  running = &grid;
  const Counts made = grid.run();
  running = nullptr;
  counts().add(made);
  static const bool profiles = std::getenv("REEL_PTX_PROFILE") != nullptr;
  if (profiles) add_to_profile(kernel.name, made);
}

}  // namespace ptx
