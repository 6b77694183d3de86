// Runs a chain of any length through the library's SIMD loops, a tile at a time.
//
// For `tanh(a * b + c)` on a million floats, each op takes 1,024 elements in turn. The values in
// between stay in the first-level cache, and threads share the tiles.
#include <reel/internal/builtins.h>
#include <reel/internal/scratch.h>

#include "codegen/fold.h"
#include "codegen/fused_kernel.h"
#include "core/thread_pool.h"
#include "cpu/runs.h"
#include "cpu/simd/table.h"

namespace reel::detail::compiler {
namespace {

using host::Loop;
using host::MultiplyAnd;

constexpr int64_t tile_bytes = 4096, scratch_bytes = 32768;
constexpr size_t most_values = 4 * (most_members + 1);  // a result and three inputs each

/// From this size on, a chain takes an input to come from beyond its own caches.
constexpr int64_t least_streamed_bytes = int64_t{2} << 20;

/// Asks for as many bytes of the next 32 KiB, from its eight pages in turn. One stream alone leaves
/// the memory half idle, as the processor's own prefetcher stops at the end of each page.
void prefetch_ahead(const void* first, int64_t bytes) {
  constexpr uintptr_t line = 64, page = 4096, pages = 8, block = pages * page;
  const auto start = reinterpret_cast<uintptr_t>(first);
  for (uintptr_t at = (start + pages * line - 1) & -(pages * line); at < start + bytes;
       at += pages * line) {
    const uintptr_t ahead = (at & -block) + block + at % block / pages;
    for (uintptr_t k = 0; k < pages; ++k) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the tensor
      REEL_PREFETCH(reinterpret_cast<const void*>(ahead + k * page), 0, 2);
    }
  }
}

/// An op of a routine on whole tiles. Tiles are numbered with the operands first, so an op whose
/// result is stored writes straight into its operand.
struct TileOp {
  const Routine::Instruction* source;
  DType from;  // the dtype of its last input
  int output;
  std::vector<int> inputs = {};
  Loop loop = nullptr;  // it stays null for a fold
};

std::vector<TileOp> tile_ops_of(const Routine& chain, int& tile_count) {
  const std::vector<Routine::Instruction>& code = chain.instructions;
  tile_count = static_cast<int>(chain.operands.size());
  std::vector<int> tiles(code.size());  // by instruction
  std::vector<TileOp> ops;
  for (size_t at = 0; at < code.size(); ++at) {
    const Routine::Instruction& each = code[at];
    tiles[at] = each.operand;
    if (each.kind == Routine::Kind::load || each.kind == Routine::Kind::store) continue;
    const bool is_stored = at + 1 < code.size() && code[at + 1].kind == Routine::Kind::store;
    if (each.kind == Routine::Kind::apply)
      tiles[at] = is_stored ? code[at + 1].operand : tile_count++;
    ops.push_back({&each, code[each.used_inputs().back()].dtype, tiles[at]});
    for (const int input : each.used_inputs()) ops.back().inputs.push_back(tiles[input]);
  }
  return ops;
}

/// Gives each op its loop. A product that only a sum uses joins that sum, and is left with no
/// inputs.
void choose_loops(std::vector<TileOp>& ops, int operand_count, int tile_count) {
  std::vector<int> uses(static_cast<size_t>(tile_count));
  std::vector<TileOp*> products(uses.size());
  for (const TileOp& op : ops) {
    for (const int tile : op.inputs) ++uses[tile];
  }
  for (TileOp& op : ops) {
    const Prim prim = op.source->kind == Routine::Kind::fold ? Prim::reduce : op.source->prim;
    const auto from = static_cast<size_t>(op.from), to = static_cast<size_t>(op.source->dtype);
    if (prim != Prim::reduce)
      op.loop = prim == Prim::convert ? host::simd().convert[from][to]
                                      : host::simd().elementwise[index_of(prim)][from];
    for (int k = 0; (prim == Prim::add || prim == Prim::sub) && k < 2 && op.inputs.size() == 2;
         ++k) {
      if (!products[op.inputs[k]]) continue;
      const std::vector<int> factors = std::exchange(products[op.inputs[k]]->inputs, {});
      op.inputs = {factors.front(), factors.back(), op.inputs[1 - k]};
      const auto way = static_cast<size_t>(prim == Prim::add ? MultiplyAnd::add
                                           : k == 0          ? MultiplyAnd::subtract
                                                             : MultiplyAnd::subtract_from);
      op.loop = (op.from == f32 ? host::simd().floats.multiply_and
                                : host::simd().doubles.multiply_and)[way];
    }
    if (op.output < operand_count) {
      std::ranges::fill(products, nullptr);  // the store may be over one of their factors
    } else if ((prim == Prim::mul || prim == Prim::square) && is_floating(op.from) &&
               uses[op.output] == 1) {
      products[op.output] = &op;
    }
  }
}

class TiledChain final : public FusedKernel {
 public:
  TiledChain(const Routine& chain, bool is_epilogue)
      : operands_(chain.operands), count_(chain.count), folding_(chain.folding) {
    int tile_count = 0;
    std::vector<TileOp> ops = tile_ops_of(chain, tile_count);
    choose_loops(ops, static_cast<int>(operands_.size()), tile_count);
    Registers registers(static_cast<size_t>(tile_count));
    for (int at = 0; const TileOp& op : ops) registers.note_uses(op.inputs, at++);
    translate(chain, ops, tile_count, registers);
    lay_out(ops, registers, tile_count, is_epilogue);
    // Tasks end where pieces do, and depend on the shape alone.
    const int64_t slab = folding_.rows * folding_.columns;
    if (folding_.pieces > 1) {
      task_size_ = ceil_div(folding_.rows, folding_.pieces) * folding_.columns;
      task_count_ = count_ / slab * folding_.pieces;
    } else {
      task_size_ = slab == 0 ? tile_ : std::max<int64_t>(32 * tile_ / slab, 1) * slab;
      task_count_ = ceil_div(count_, task_size_);
    }
  }

  void run(void* const* addresses) const override {
    if (task_count_ == 1) return run_range(addresses, 0, count_);
    const auto work = [&](int64_t begin, int64_t end) {
      if (folds_.empty()) return run_range(addresses, start_of(begin), start_of(end));
      for (int64_t k = begin; k < end; ++k) run_range(addresses, start_of(k), start_of(k + 1));
    };
    parallel_for(task_count_, nanoseconds_ * static_cast<double>(task_size_), work);
  }

  void run_range(void* const* addresses, int64_t begin, int64_t end) const override {
    constexpr int64_t few = 256;
    if (total_count_ > few)
      return run_tiles(addresses, begin, end, Scratch<double>(total_count_).data());
    double totals[few];
    run_tiles(addresses, begin, end, totals);
  }

 private:
  struct Instruction {
    Loop loop;  // or null, to gather operand `output`
    int output, inputs[3];
    unsigned flags;
    bool is_single;  // all its elements are equal, so it computes one
  };
  struct Reduction {
    Fold fold;
    int input, output;
  };
  struct Slot {
    int value;
    int64_t bytes;  // from one element to the next in memory, or to its register in the scratch
  };

  /// Whether it is one short row again and again, as a bias is. Tiles then hold whole rows, so all
  /// of them find it the same.
  [[nodiscard]] bool is_periodic(const Routine::Operand& operand) const {
    const Loops<1>& access = operand.access;
    return folding_.rows == 0 && periodic_.size() < 6 && !operand.is_written && access.depth == 2 &&
           access.strides[0][0] == 0 &&
           (period_ == 0 ? access.inner_size() <= 512 : access.inner_size() == period_);
  }

  void translate(const Routine& chain, const std::vector<TileOp>& ops, int tile_count,
                 Registers& registers) {
    const auto operand_count = static_cast<int>(operands_.size());
    std::vector<bool> repeats(static_cast<size_t>(tile_count)), is_kept(repeats);
    for (int k = 0; k < operand_count; ++k) {
      repeats[k] = operands_[k].repeats();
      if (!is_periodic(operands_[k])) continue;
      period_ = operands_[k].access.inner_size();
      periodic_.push_back(k);
      registers.take(k);
      is_kept[k] = true;
    }
    for (const auto& [source, from, output, inputs, loop] : ops) {
      if (loop) continue;
      // Reductions run after all else, so their inputs keep their registers.
      folds_.push_back({Fold(chain, *source), inputs[0], output});
      is_kept[inputs[0]] = true;
      total_count_ += folding_.columns;
    }
    for (int at = 0; at < std::ssize(ops); ++at) {
      const auto& [source, from, output, inputs, loop] = ops[at];
      if (!loop || inputs.empty()) continue;
      Instruction instruction{loop, output};
      for (size_t k = 0; k < inputs.size(); ++k) {
        const int value = instruction.inputs[k] = inputs[k];
        instruction.flags |= unsigned{repeats[value]} << k;
        const bool is_strided =
            value < operand_count && !repeats[value] && !operands_[value].is_flat();
        if (!is_strided || registers.of(value) >= 0) continue;
        registers.take(value);
        instructions_.push_back({.output = value});
      }
      if (output >= operand_count) {
        instruction.is_single = instruction.flags + 1 == 1U << inputs.size() && !is_kept[output];
        repeats[output] = instruction.is_single;
        instruction.flags |= host::has_room;
        registers.take(output);
      }
      for (const int value : inputs) {
        if (!is_kept[value]) registers.release(value, at);
      }
      instructions_.push_back(instruction);
    }
  }

  /// Chooses the size of a tile, and where each value's tile lies.
  void lay_out(const std::vector<TileOp>& ops, const Registers& registers, int value_count,
               bool is_epilogue) {
    int64_t widest = 1;
    for (const TileOp& op : ops) {
      const DType to = op.loop ? op.source->dtype : operands_[op.output].view.dtype;
      widest = std::max<int64_t>(widest, std::max(size_of(op.from), size_of(to)));
      nanoseconds_ += host::nanoseconds_of(op.loop ? op.source->prim : Prim::reduce, op.from);
    }
    for (int k = 0; k < std::ssize(operands_); ++k) {
      if (registers.of(k) >= 0) continue;
      const auto& [view, access, is_written] = operands_[k];
      const bool advances =
          operands_[k].is_flat() && !std::ranges::count(folds_, k, &Reduction::output);
      in_memory_.push_back({k, advances ? static_cast<int64_t>(size_of(view.dtype)) : 0});
      const bool streams = count_ * in_memory_.back().bytes >= least_streamed_bytes;
      if (streams && !is_written && !is_epilogue) streams_.push_back(in_memory_.back());
    }
    // Short tiles keep the prefetches flowing.
    const int64_t room = std::min(streams_.empty() ? tile_bytes : tile_bytes / 2,
                                  scratch_bytes / std::max(registers.count, 1) / 64 * 64);
    tile_ = room / widest;
    const int64_t line = period_ > 0                                   ? period_
                         : folding_.columns == 1 && folding_.rows <= 8 ? folding_.rows
                                                                       : folding_.columns;
    if (line > 1 && line <= tile_) tile_ -= tile_ % line;
    for (int value = 0; value < value_count; ++value) {
      if (registers.of(value) >= 0) in_scratch_.push_back({value, registers.of(value) * room});
    }
  }

  [[nodiscard]] int64_t start_of(int64_t task) const {
    if (folding_.pieces <= 1) return std::min(task * task_size_, count_);
    const int64_t slab = folding_.rows * folding_.columns;
    return task / folding_.pieces * slab + std::min(task % folding_.pieces * task_size_, slab);
  }

  void gather(int operand, void* tile, const void* first, int64_t begin, int64_t n) const {
    const auto& [view, access, is_written] = operands_[operand];
    if (access.depth > 1 || access.inner_stride(0) != 2 || !is_floating(view.dtype)) {
      return host::gather_range(tile, first, view.dtype, access, begin, n);
    }
    with_real(view.dtype, [&]<class T>(T) {
      const void* const from = static_cast<const T*>(first) + 2 * begin;
      host::real_loops<T>(host::simd()).every_second(tile, &from, host::has_room, n);
    });
  }

  void run_tiles(void* const* addresses, int64_t begin, int64_t end, double* totals) const {
    alignas(64) char scratch[scratch_bytes];
    void* at[most_values];
    for (const auto [value, bytes] : in_scratch_) at[value] = scratch + bytes;
    for (int64_t n = 0; begin < end; begin += n) {
      const bool is_first = n == 0;
      n = std::min(tile_, end - begin);
      if (is_first || period_ > tile_) {
        for (const int operand : periodic_)
          gather(operand, at[operand], addresses[operand], begin, n);
      }
      for (const auto [value, bytes] : in_memory_) {
        at[value] = static_cast<char*>(addresses[value]) + begin * bytes;
      }
      for (const auto [value, bytes] : streams_) prefetch_ahead(at[value], n * bytes);
      for (const Instruction& each : instructions_) {
        if (each.loop) [[likely]] {
          const void* const in[] = {at[each.inputs[0]], at[each.inputs[1]], at[each.inputs[2]]};
          each.loop(at[each.output], in, each.flags, each.is_single ? 1 : n);
        } else {
          gather(each.output, at[each.output], addresses[each.output], begin, n);
        }
      }
      for (int64_t k = 0; const auto& [fold, input, output] : folds_) {
        fold.absorb(fold, totals + k++ * folding_.columns, at[input], begin, n, at[output]);
      }
    }
  }

  std::vector<Routine::Operand> operands_;
  std::vector<Instruction> instructions_;
  std::vector<Reduction> folds_;
  std::vector<int> periodic_;
  std::vector<Slot> in_memory_, in_scratch_, streams_;
  int64_t count_;
  Folding folding_;
  int64_t tile_, task_size_, task_count_, total_count_ = 0, period_ = 0;
  double nanoseconds_ = 0;  // for each element
};

}  // namespace

std::unique_ptr<FusedKernel> tiled_chain(const Routine& chain, bool is_epilogue) {
  return std::make_unique<TiledChain>(chain, is_epilogue);
}

}  // namespace reel::detail::compiler
