#include <reel/detail/blocks.h>

#include "core/thread_pool.h"
#include "cpu/folds.h"
#include "cpu/runs.h"
#include "program/chains.h"

namespace reel::detail {
namespace {

constexpr int64_t tile_bytes = 4096, scratch_bytes = 32768;
constexpr int most_values = 164;  // a chain has 41 members at most, with three inputs each

/// One reduction of a chain. It is given the elements of each piece in order.
struct Fold {
  void (*absorb)(const Fold& fold, void* totals, const void* x, int64_t at, int64_t n, void* out);
  Folding folding;
  int64_t piece_rows;
  double scale;
};

template <class R>
void absorb(const Fold& fold, void* memory, const void* first, int64_t at, int64_t n, void* out) {
  using T = typename R::Element;
  auto* totals = static_cast<typename R::Total*>(memory);
  const auto* x = static_cast<const T*>(first);
  const R reduction{nullptr, nullptr, static_cast<T*>(out), fold.scale};
  const auto [rows, columns, pieces] = fold.folding;
  const auto divide = [](int64_t a, int64_t b) {
    return a < b ? 0 : b == 1 ? a : Loops<1>::divide(a, b);
  };
  const int64_t line = divide(at, columns), slab = divide(line, rows);
  int64_t column = at - line * columns, row = line - slab * rows;
  int64_t piece = divide(row, fold.piece_rows), target = (slab * pieces + piece) * columns;
  while (n > 0) {
    const int64_t begin = piece * fold.piece_rows, end = std::min(rows, begin + fold.piece_rows);
    if (row == begin && column == 0) std::fill_n(totals, columns, R::identity());
    const bool is_whole = column == 0 && n >= columns;
    const int64_t height = is_whole ? std::min(divide(n, columns), end - row) : 1;
    const int64_t width = std::min(n, columns - column);
    host::fold_rows<R>(totals + column, x, height, columns, width, 1);
    x += height * width;
    n -= height * width;
    if ((column += width) < columns) return;
    column = 0;
    if ((row += height) < end) continue;
    for (int64_t j = 0; j < columns; ++j) reduction.finish(target++, totals[j]);
    ++piece;
    if (row == rows) row = piece = 0;
  }
}

Fold fold_of(const PlanStep& member, const Folding& folding) {
  const auto& attrs = member.attributes.as<ReduceAttrs>();
  Fold fold{nullptr, folding, ceil_div(folding.rows, folding.pieces), attrs.scale};
  const Layout *in = member.inputs.data(), *out = member.outputs.data();
  with_reduction({Prim::reduce, 1, &attrs, {in}, {out}},
                 [&]<class R>(const R& /*reduction*/) { fold.absorb = absorb<R>; });
  return fold;
}

class TiledChain final : public ChainKernel {
 public:
  TiledChain(const PlanStep& step, const ChainOperands& chain)
      : operands_(chain.operands), count_(step.count()), folding_(step.folding) {
    Registers registers(chain);
    std::vector<bool> repeats(static_cast<size_t>(chain.value_count));
    int64_t widest = 1;
    for (int k = 0; k < std::ssize(operands_); ++k) repeats[k] = operands_[k].repeats();
    for (int at = 0; at < std::ssize(chain.members); ++at) {
      translate(step, chain, at, registers, repeats);
      const PlanStep& member = step.chain[at];
      for (const DType dtype : {member.inputs.back().dtype, member.outputs[0].dtype}) {
        widest = std::max(widest, static_cast<int64_t>(size_of(dtype)));
      }
      nanoseconds_ += host::nanoseconds_of(member.prim, member.inputs.back().dtype);
    }
    const int64_t room =
        std::min(tile_bytes, scratch_bytes / std::max(registers.count, 1) / 64 * 64);
    tile_ = room / widest;
    if (folding_.columns > 1 && folding_.columns <= tile_) tile_ -= tile_ % folding_.columns;
    for (int value = 0; value < chain.value_count; ++value) {
      if (registers.of(value) >= 0) in_scratch_.push_back({value, registers.of(value) * room});
    }
    for (int k = 0; k < std::ssize(operands_); ++k) {
      const auto& operand = operands_[k];
      const bool advances =
          operand.is_flat() && !std::ranges::count(folds_, k, &Instruction::output);
      if (registers.of(k) >= 0) continue;
      in_memory_.push_back({k, advances ? static_cast<int64_t>(size_of(operand.place.dtype)) : 0});
    }
    // Tasks end where pieces do, and depend on the shape alone.
    const int64_t slab = folding_.rows * folding_.columns;
    task_size_ = slab == 0 ? tile_ : std::max<int64_t>(8 * tile_ / slab, 1) * slab;
    if (folding_.pieces > 1)
      task_size_ = ceil_div(folding_.rows, folding_.pieces) * folding_.columns;
    task_count_ =
        folding_.pieces > 1 ? count_ / slab * folding_.pieces : ceil_div(count_, task_size_);
  }

  void run(void* const* addresses) const override {
    if (task_count_ == 1) return run_range(addresses, 0, count_);
    parallel_for(task_count_, nanoseconds_ * static_cast<double>(task_size_),
                 [&](int64_t begin, int64_t end) {
                   if (folds_.empty()) return run_range(addresses, start_of(begin), start_of(end));
                   for (int64_t k = begin; k < end; ++k)
                     run_range(addresses, start_of(k), start_of(k + 1));
                 });
  }

  void run_range(void* const* addresses, int64_t begin, int64_t end) const override {
    constexpr int64_t few = 256;
    const int64_t total_count = std::ssize(folds_) * folding_.columns;
    if (total_count > few)
      return run_tiles(addresses, begin, end, Scratch<double>(total_count).data());
    double totals[few];
    run_tiles(addresses, begin, end, totals);
  }

 private:
  struct Instruction {
    host::Loop loop;  // or null, to gather operand `output`
    int output, inputs[3];
    unsigned repeated;
    bool is_single;  // all its elements are equal, so it computes one
    Fold fold;       // of a reduction
  };
  struct Slot {
    int value;
    int64_t bytes;  // from one element to the next in memory, or to its register in the scratch
  };

  void translate(const PlanStep& step, const ChainOperands& chain, int at, Registers& registers,
                 std::vector<bool>& repeats) {
    const PlanStep& member = step.chain[at];
    const auto& [output, inputs] = chain.members[at];
    const int operand_count = static_cast<int>(operands_.size());
    Instruction instruction{.output = output};
    for (size_t k = 0; k < inputs.size(); ++k) {
      const int value = instruction.inputs[k] = inputs[k];
      instruction.repeated |= unsigned{repeats[value]} << k;
      if (value >= operand_count || repeats[value] || operands_[value].is_flat()) continue;
      if (registers.of(value) >= 0) continue;
      registers.take(value);
      instructions_.push_back({.output = value});
    }
    if (member.prim == Prim::reduce) {
      // It runs after all else, so its input keeps its register.
      instruction.fold = fold_of(member, folding_);
      folds_.push_back(instruction);
      return;
    }
    const auto from = static_cast<size_t>(member.inputs.back().dtype);
    instruction.loop =
        member.prim == Prim::convert
            ? host::simd().convert[from][static_cast<size_t>(member.outputs[0].dtype)]
            : host::simd().elementwise[static_cast<size_t>(member.prim)][from];
    const auto is_folded = [&](int value) {
      for (size_t k = 0; k < chain.members.size(); ++k) {
        if (step.chain[k].prim == Prim::reduce && chain.members[k].inputs[0] == value) return true;
      }
      return false;
    };
    if (output >= operand_count) {
      repeats[output] = instruction.repeated + 1 == 1U << inputs.size() && !is_folded(output);
      instruction.is_single = repeats[output];
      registers.take(output);
    }
    for (const int value : inputs) {
      if (!is_folded(value)) registers.release(value, at);
    }
    instructions_.push_back(instruction);
  }

  [[nodiscard]] int64_t start_of(int64_t task) const {
    if (folding_.pieces <= 1) return std::min(task * task_size_, count_);
    const int64_t slab = folding_.rows * folding_.columns;
    return task / folding_.pieces * slab + std::min(task % folding_.pieces * task_size_, slab);
  }

  void run_tiles(void* const* addresses, int64_t begin, int64_t end, double* totals) const {
    alignas(64) char scratch[scratch_bytes];
    void* at[most_values];
    for (const auto [value, bytes] : in_scratch_) at[value] = scratch + bytes;
    for (int64_t n = 0; begin < end; begin += n) {
      n = std::min(tile_, end - begin);
      for (const auto [value, bytes] : in_memory_) {
        at[value] = static_cast<char*>(addresses[value]) + begin * bytes;
      }
      for (const Instruction& each : instructions_) {
        if (each.loop) [[likely]] {
          const void* const in[] = {at[each.inputs[0]], at[each.inputs[1]], at[each.inputs[2]]};
          each.loop(at[each.output], in, each.repeated, each.is_single ? 1 : n);
        } else {
          const auto& [place, access, is_written] = operands_[each.output];
          host::gather_range(at[each.output], addresses[each.output], place.dtype, access, begin,
                             n);
        }
      }
      for (int64_t k = 0; const Instruction& each : folds_) {
        each.fold.absorb(each.fold, totals + k++ * folding_.columns, at[each.inputs[0]], begin, n,
                         at[each.output]);
      }
    }
  }

  std::vector<ChainOperands::Operand> operands_;
  std::vector<Instruction> instructions_, folds_;
  std::vector<Slot> in_memory_, in_scratch_;
  int64_t count_;
  Folding folding_;
  int64_t tile_, task_size_, task_count_;
  double nanoseconds_ = 0;  // for each element
};

}  // namespace

std::unique_ptr<ChainKernel> tiled_chain(const PlanStep& step, const ChainOperands& operands) {
  return std::make_unique<TiledChain>(step, operands);
}

}  // namespace reel::detail
