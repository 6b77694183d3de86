// From a routine to a listing. A number lies in a register as it does in memory; in a loop, a bool
// is a mask.
#include <reel/detail/thread_state.h>
#include <algorithm>

#include "codegen/machine/pack.h"
#include "kernels/reducers.h"

namespace reel::detail::compiler::machine {
namespace {

using Kind = Routine::Kind;
using Instruction = Routine::Instruction;
using Inputs = std::array<int, 3>;

template <Prim P, class T>
constexpr int (*emitter())(const Inputs&) {
  constexpr Signature signature = about(P).signature;
  if constexpr ((signature != Signature::any && signature != Signature::real) ||
                about(P).cost == Cost::libm) {
    return nullptr;
  } else {
    return [](const Inputs& in) {
      if constexpr (about(P).arity == 1) return Function<P>::of(Pack<T>::of(in[0])).value;
      if constexpr (about(P).arity == 2)
        return Function<P>::of(Pack<T>::of(in[0]), Pack<T>::of(in[1])).value;
      if constexpr (about(P).arity == 3)
        return Function<P>::of(Pack<T>::of(in[0]), Pack<T>::of(in[1]), Pack<T>::of(in[2])).value;
    };
  }
}

/// Any primitive on floats or integers that gives its inputs' dtype, or a bool from integers.
int applied(Prim prim, DType dtype, const Inputs& in) {
#define REEL_EMITTERS(name, ...) {emitter<Prim::name, float>(), emitter<Prim::name, double>()},
  static constexpr int (*emitters[][2])(const Inputs&) = {
      REEL_ELEMENTWISE_PRIMITIVES(REEL_EMITTERS)};
#undef REEL_EMITTERS
  const auto emit = is_floating(dtype) ? emitters[index_of(prim)][dtype == f64 ? 1 : 0] : nullptr;
  if (emit) return emit(in);
  if (prim == Prim::add && dtype == i64) return write(Code::add_integers, 8, {in[0], in[1]});
  if (dtype == boolean && (prim == Prim::minimum || prim == Prim::mul || prim == Prim::maximum))
    return write(prim == Prim::maximum ? Code::bit_or : Code::bit_and, 8, {in[0], in[1]});
  const bool compares = about(prim).signature == Signature::comparison;
  return write(Code::call, compares ? 1 : size_of(dtype), {in[0], in[1], in[2]},
               address_of(host::simd().elementwise[index_of(prim)][static_cast<size_t>(dtype)]));
}

int constant(double number, DType dtype) {
  return dtype == f32 ? Pack<float>(number).value : Pack<double>(number).value;
}

DType gathered_dtype(const Instruction& fold) { return total_dtype(fold.reducer, fold.dtype); }

class Translator {
 public:
  Translator(const Routine& routine, int vector_bytes)
      : listing{routine.count == 1 && !routine.product ? scalar_bytes : vector_bytes},
        code_(routine.instructions) {
    if (routine.product) {
      dtype_ = code_[0].dtype;
      lanes_ = vector_bytes / static_cast<int>(size_of(dtype_));
      translate_product(routine, listing, [&](int value, int64_t element, int64_t column) {
        product_ = value;
        column_ = column;
        add_pack(element);
      });
      return;
    }
    if (routine.count == 1) {
      add_section(1, 1, 1);
      return;
    }
    for (const Instruction& each : code_) {
      if (each.kind == Kind::fold) folds_.push_back(&each);
    }
    listing.total_count = static_cast<int>(folds_.size());
    dtype_ = std::ranges::find_if(code_, is_floating, &Instruction::dtype)->dtype;
    lanes_ = vector_bytes / static_cast<int>(size_of(dtype_));
    start_section(1);
    for (int k = 0; const Instruction* fold : folds_)
      write(Code::write_total, 8,
            {constant(facts_of(fold->reducer).identity, gathered_dtype(*fold))}, k++);
    // Several packs at a time, where the loop's own work or the wait for a total would show.
    const int unrolled = code_.size() <= 6 ? 4 : code_.size() <= 16 ? 2 : 1;
    const int64_t whole = routine.count / lanes_;
    add_section(whole / unrolled, unrolled, lanes_);
    add_section(1, static_cast<int>(whole % unrolled), lanes_);
    add_section(1, 1, static_cast<int>(routine.count % lanes_));
    start_section(1);
    for (int k = 0; const Instruction* fold : folds_) finish(*fold, k++);
  }

  Listing listing;

 private:
  Section& start_section(int lanes) {
    writing = {&listing.sections.emplace_back(), static_cast<uint8_t>(lanes)};
    return *writing.section;
  }

  void add_pack(int64_t element) {
    element_ = element;
    values_.clear();
    masks_.assign(code_.size(), {});
    for (const Instruction& each : code_) values_.push_back(translated(each));
  }

  /// Each repeat computes so many packs, of which so many lanes count.
  void add_section(int64_t repeats, int packs, int lanes) {
    if (repeats == 0 || packs == 0 || lanes == 0) return;
    Section& section = start_section(lanes);
    section.repeats = repeats;
    section.advance = int64_t{packs} * listing.register_bytes;
    terms_.assign(folds_.size(), {});
    for (int64_t pack = 0; pack < packs; ++pack) add_pack(pack * lanes_);
    for (int k = 0; const Instruction* fold : folds_) {
      const DType dtype = gathered_dtype(*fold);
      std::vector<int>& terms = terms_[k];
      for (size_t at = 0; at + 1 < terms.size(); at += 2)  // in a tree, and the total last
        terms.push_back(
            applied(facts_of(fold->reducer).combiner, dtype, {terms[at], terms[at + 1]}));
      const int total = write(Code::read_total, 8, {}, k);
      write(Code::write_total, 8,
            {applied(facts_of(fold->reducer).combiner, dtype, {total, terms.back()})}, k++);
    }
  }

  int translated(const Instruction& instruction) {
    const size_t size = size_of(instruction.dtype);
    Inputs in;
    std::ranges::transform(instruction.inputs, in.begin(),
                           [&](int k) { return k < 0 ? k : values_[k]; });
    if (lanes_ > 1 && instruction.dtype == boolean && instruction.kind != Kind::apply)
      return moved_bools(instruction);
    switch (instruction.kind) {
      case Kind::constant:
        return write(Code::constant, size == 4 ? 4 : 8, {}, instruction.number);
      case Kind::load:
        return loaded(instruction);
      case Kind::multiply_add:
        return write(Code::fma, size, {in[0], in[1], in[2]});
      case Kind::store:
        return access(Code::store, instruction, 0, writing.lanes, in[0]);
      case Kind::fold:
        add_terms(instruction, in[0]);
        return -1;
      case Kind::product:
        return product_;
      case Kind::apply:
        break;
    }
    const DType from = code_[instruction.inputs[instruction.prim == Prim::where ? 1 : 0]].dtype;
    if (instruction.prim == Prim::convert) return converted(instruction, from, in[0]);
    if (instruction.prim == Prim::where) {
      const size_t width = size == 4 ? 4 : 8;
      return write(Code::select, width, {mask_of(instruction.inputs[0], width), in[1], in[2]});
    }
    if (lanes_ > 1 && from == boolean) {
      const Inputs masks{*masks_[instruction.inputs[0]], *masks_[instruction.inputs[1]]};
      return *(masks_[values_.size()] = applied(instruction.prim, boolean, masks));
    }
    if (about(instruction.prim).signature != Signature::comparison || !is_floating(from))
      return applied(instruction.prim, from, in);
    const Prim prim = instruction.prim;
    const Predicate predicate = prim == Prim::eq   ? equal
                                : prim == Prim::ne ? unequal
                                : prim == Prim::lt ? less
                                                   : less_or_equal;
    const int mask = write(Code::compare, size_of(from), {in[0], in[1]}, predicate);
    masks_[values_.size()] = mask;
    return write(Code::bit_and, 8,
                 {mask, write(Code::constant, 8, {}, 1)});  // for a block to store
  }

  /// Loads or stores those of a pack.
  int moved_bools(const Instruction& instruction) {
    const size_t size = size_of(dtype_);
    const bool loads = instruction.kind == Kind::load;
    const int bits =
        writing.section->add({loads ? Code::load_bools : Code::store_bools,
                              static_cast<uint8_t>(size),
                              writing.lanes,
                              static_cast<uint8_t>(instruction.stride),
                              {loads ? -1 : *masks_[instruction.inputs[0]], -1, -1, -1, -1},
                              element_ * instruction.stride,
                              instruction.operand});
    if (!loads) return bits;
    const int one = constant(1, dtype_);  // whose lowest bit is 0
    return *(masks_[values_.size()] = write(
                 Code::compare, size, {write(Code::bit_or, size, {bits, one}), one}, unequal));
  }

  /// The bool that an instruction gives, in all bits of a lane of that size.
  int mask_of(int instruction, size_t size) {
    const std::optional<int> mask = masks_[instruction];
    if (mask && writing.section->operations[*mask].size >= size) return *mask;
    const int bit =
        write(Code::bit_and, 8, {values_[instruction], write(Code::constant, 8, {}, 1)});
    return write(Code::bit_xor, 8,
                 {write(Code::add_integers, 8, {bit, write(Code::constant, 8, {}, -1)}),
                  write(Code::constant, 8, {}, -1)});  // ~(bit - 1)
  }

  int converted(const Instruction& instruction, DType from, int value) {
    const DType to = instruction.dtype;
    if (from == to) return value;
    if (is_floating(from) && is_floating(to))
      return write(to == f64 ? Code::widen : Code::narrow, size_of(to), {value});
    if (from == boolean && is_floating(to))
      return write(Code::bit_and, size_of(to),
                   {mask_of(instruction.inputs[0], size_of(to)), constant(1, to)});
    return write(
        Code::call, size_of(to), {value},
        address_of(host::simd().convert[static_cast<size_t>(from)][static_cast<size_t>(to)]));
  }

  /// `lanes` elements of an operand, from element `first` of the pack at hand on.
  [[nodiscard]] int access(Code code, const Instruction& instruction, int first, int lanes,
                           int value = -1) const {
    const auto size = static_cast<uint8_t>(size_of(instruction.dtype));
    const bool is_along_rows = instruction.stride == Routine::along_rows;
    const int64_t offset =
        instruction.number +
        (first + (is_along_rows ? column_ : element_ * instruction.stride)) * size;
    return writing.section->add({code,
                                 size,
                                 static_cast<uint8_t>(lanes),
                                 static_cast<uint8_t>(is_along_rows ? 0 : instruction.stride),
                                 {value, -1, -1, -1, -1},
                                 offset,
                                 instruction.operand});
  }

  [[nodiscard]] int loaded(const Instruction& load) const {
    if (load.stride == 0) return access(lanes_ == 1 ? Code::load : Code::broadcast, load, 0, 1);
    if (load.stride != 2) return access(Code::load, load, 0, writing.lanes);
    // The second half starts one element early, so that it ends with the last one that counts.
    const int span = 2 * writing.lanes - 1;
    const int low = access(Code::load, load, 0, std::min(span, lanes_));
    const int high = span > lanes_ ? access(Code::load, load, lanes_ - 1, span - lanes_ + 1) : low;
    return write(Code::every_second, size_of(load.dtype), {low, high});
  }

  void add_terms(const Instruction& fold, int value) {
    const size_t size = size_of(fold.dtype);
    if (writing.lanes < lanes_) {
      value = write(Code::select, size,
                    {write(Code::first_lanes, size, {}, writing.lanes), value,
                     constant(facts_of(fold.reducer).identity, fold.dtype)});
    }
    std::vector<int>& terms = terms_[std::ranges::find(folds_, &fold) - folds_.begin()];
    const bool widens = gathered_dtype(fold) != fold.dtype;
    for (int half = 0; half < (widens ? 2 : 1); ++half) {
      const int term = widens ? write(Code::widen, 8, {value}, half) : value;
      terms.push_back(facts_of(fold.reducer).is_norm ? write(Code::mul, 8, {term, term}) : term);
    }
  }

  void finish(const Instruction& fold, int number) {
    const DType dtype = gathered_dtype(fold);
    const auto size = static_cast<int>(size_of(dtype));
    int total = write(Code::read_total, 8, {}, number);
    for (int distance = listing.register_bytes / 2; distance >= size; distance /= 2)
      total = applied(facts_of(fold.reducer).combiner, dtype,
                      {total, write(Code::swap_lanes, size, {total}, distance)});
    if (const auto scale = std::bit_cast<double>(fold.number); scale != 1)
      total = write(Code::mul, 8, {total, constant(scale, f64)});
    if (facts_of(fold.reducer).is_norm) total = write(Code::sqrt, 8, {total});
    if (dtype != fold.dtype) total = write(Code::narrow, 4, {total});
    static_cast<void>(access(Code::store,
                             {.kind = Kind::store, .dtype = fold.dtype, .operand = fold.operand}, 0,
                             1, total));
  }

  const std::vector<Instruction>& code_;
  std::vector<const Instruction*> folds_;
  DType dtype_ = f64;                      // of a loop
  int lanes_ = 1;                          // of a whole pack
  int64_t element_ = 0;                    // the first of the pack at hand, among those of a repeat
  int64_t column_ = 0;                     // its column in a product
  int product_ = -1;                       // its value there
  std::vector<int> values_;                // by instruction
  std::vector<std::optional<int>> masks_;  // of the comparisons among those
  std::vector<std::vector<int>> terms_;    // by fold
};

}  // namespace

Listing translate(const Routine& routine, int vector_bytes) {
  const Scoped restored(writing, {});
  return std::move(Translator(routine, vector_bytes).listing);
}

}  // namespace reel::detail::compiler::machine
