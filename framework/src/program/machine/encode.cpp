// From a listing to x86-64 code, for AVX2 or AVX-512. rdi holds the operands' addresses, rcx the
// loop's progress in bytes, and rsi, r8 and r9 the addresses that were used last.
#include <reel/detail/fail.h>

#include <cstring>
#include <map>

#include "program/machine/allocator.h"

namespace reel::detail::machine {
namespace {

using asmjit::imm;
using asmjit::Label;
using asmjit::Operand;
using x86::Mem;
using x86::Vec;

/// The stack starts with room for the result and the three inputs of a call.
constexpr int slot_bytes = 64, call_bytes = 4 * slot_bytes;

void run_loop(char* slots, host::Loop loop, int64_t count) {
  const void* const inputs[] = {slots + slot_bytes, slots + 2 * slot_bytes, slots + 3 * slot_bytes};
  loop(slots, inputs, 0, count);
}

/// Keeps the first error for later, since no exception may pass through asmjit.
struct FirstError : asmjit::ErrorHandler {
  void handleError(asmjit::Error code, const char* /*message*/,
                   asmjit::BaseEmitter* /*origin*/) override {
    if (!error) error = code;
  }
  asmjit::Error error = asmjit::kErrorOk;
};

// An instruction by the size of the operation's lanes, and then also by whether it is for scalars.
#define PACKED(name) (op_->size == 4 ? x86::Inst::kIdV##name##ps : x86::Inst::kIdV##name##pd)
#define SINGLE(name) (op_->size == 4 ? x86::Inst::kIdV##name##ss : x86::Inst::kIdV##name##sd)
#define FITTING(name) (is_scalar_ ? SINGLE(name) : PACKED(name))

class Encoder {
 public:
  explicit Encoder(const Listing& listing)
      : listing_(listing),
        bytes_(listing.register_bytes),
        is_scalar_(bytes_ == scalar_bytes),
        register_count_(bytes_ == 64 ? 32 : 16),
        spare_(vector_register(bytes_, register_count_ - 1)) {
    code_.init(asmjit::Environment::host());
    code_.setErrorHandler(&errors_);
    code_.attach(&out_);
    caller_ = out_.newLabel();
  }

  Encoding run() {
    write_caller();
    out_.align(asmjit::AlignMode::kCode, 16);
    const size_t entry = out_.offset();
    out_.push(x86::rbp);
    out_.mov(x86::rbp, x86::rsp);
    out_.and_(x86::rsp, -slot_bytes);
    out_.long_().sub(x86::rsp, 0);
    const size_t frame_size_at = out_.offset() - sizeof frame_bytes_;
    out_.xor_(x86::ecx, x86::ecx);
    for (const Section& section : listing_.sections) write_section(section);
    out_.leave();
    if (!is_scalar_) out_.vzeroupper();
    out_.ret();
    for (const Detour& each : detours_) {
      out_.bind(each.start);
      write_call(each);
      out_.jmp(each.back);
    }
    out_.align(asmjit::AlignMode::kData, slot_bytes);
    for (const auto& [bytes, label] : constants_) {
      out_.bind(label);
      out_.embed(bytes.data(), bytes.size());
    }
    if (errors_.error == asmjit::kErrorOutOfMemory) throw std::bad_alloc();
    if (errors_.error)
      fail("compile",
           "asmjit refused an instruction: ", asmjit::DebugUtils::errorAsString(errors_.error));
    Encoding encoding{{out_.bufferData(), out_.bufferData() + out_.offset()}, entry};
    frame_bytes_ = static_cast<int32_t>(ceil_div(frame_bytes_, slot_bytes) * slot_bytes);
    std::memcpy(&encoding.bytes[frame_size_at], &frame_bytes_, sizeof frame_bytes_);
    return encoding;
  }

 private:
  /// A call, with the places of its values.
  struct Detour {
    const Operation* operation;
    std::vector<Operand> inputs;
    Vec result;
    Label start, back;
  };

  void write_section(const Section& section) {
    registers_.emplace(out_, section, bytes_, register_count_ - 1 - listing_.total_count,
                       call_bytes);
    addresses_.fill(-1);
    const Label top = out_.newLabel();
    out_.bind(top);
    for (int at = 0; at < std::ssize(section.operations); ++at) {
      if (!registers_->is_needed(at)) continue;
      op_ = &section.operations[at];
      registers_->begin(at);
      write_operation(at);
    }
    frame_bytes_ = std::max(frame_bytes_, registers_->spill_end());
    if (is_scalar_ || section.advance == 0) return;
    progress_ += section.repeats * section.advance;
    out_.add(x86::rcx, section.advance);
    if (section.repeats == 1) return;
    out_.cmp(x86::rcx, progress_);
    out_.jne(top);
  }

  void write_operation(int at) {
    namespace Inst = x86::Inst;
    const bool is_narrow = op_->size == 4;
    // clang-format off
    switch (op_->code) {
      case Code::constant:     return registers_->place(at, pooled([&](int) { return op_->number; }));
      case Code::first_lanes:  return registers_->place(at, first_lanes(op_->number));
      case Code::load:         return write_load();
      case Code::broadcast:    return write_from(SINGLE(broadcast), address());
      case Code::store:        return write_store();
      case Code::load_bools:   return write_bool_load();
      case Code::store_bools:  return write_bool_store();
      case Code::read_total:   return write_from(Inst::kIdVmovaps, total());
      case Code::write_total:  return emit(Inst::kIdVmovups, total(), anywhere(0));
      case Code::add:          return write_binary(FITTING(add), true);
      case Code::sub:          return write_binary(FITTING(sub), false);
      case Code::mul:          return write_binary(FITTING(mul), true);
      case Code::div:          return write_binary(FITTING(div), false);
      case Code::min:          return write_binary(FITTING(min), false);
      case Code::sqrt:         return write_unary(FITTING(sqrt));
      case Code::fma:          return write_fma();
      case Code::round:        return write_unary(bytes_ == 64 ? PACKED(rndscale) : FITTING(round), imm(op_->number));
      case Code::compare:      return write_comparison();
      case Code::widen:        return write_widening();
      case Code::narrow:       return write_narrowing();
      case Code::add_integers: return write_binary(Inst::kIdVpaddq, true);
      case Code::select:       return write_selection();
      case Code::bit_and:      return write_binary(PACKED(and), true);
      case Code::bit_and_not:  return write_binary(PACKED(andn), false);
      case Code::bit_or:       return write_binary(PACKED(or), true);
      case Code::bit_xor:      return write_binary(PACKED(xor), true);
      case Code::shift_left:   return write_from(is_narrow ? Inst::kIdVpslld : Inst::kIdVpsllq, in(0), imm(op_->number));
      case Code::shift_right:  return write_from(is_narrow ? Inst::kIdVpsrld : Inst::kIdVpsrlq, in(0), imm(op_->number));
      case Code::every_second: return write_every_second();
      case Code::swap_lanes:   return write_swap();
      case Code::call:         return write_call(detour(0));
      case Code::mend:         return write_mend();
    }
    // clang-format on
  }

  void emit(uint32_t id, const auto&... operands) { out_.emit(id, operands...); }
  /// An instruction whose first operand is the operation's result.
  void write_from(uint32_t id, const auto&... operands) {
    emit(id, registers_->result(), operands...);
  }
  Vec in(size_t k) { return registers_->in_register(op_->inputs[k]); }
  Operand anywhere(size_t k) { return registers_->anywhere(op_->inputs[k]); }
  [[nodiscard]] Vec total() const {
    return vector_register(bytes_, register_count_ - 2 - static_cast<int>(op_->number));
  }
  [[nodiscard]] bool is_whole() const { return op_->lanes * op_->size == bytes_; }

  /// A register's worth of memory, with `bits_of(k)` in lane k.
  Mem pooled(const auto& bits_of) {
    std::string bytes(static_cast<size_t>(bytes_), 0);
    for (int lane = 0; lane * op_->size < bytes_; ++lane) {
      const int64_t bits = bits_of(lane);
      std::memcpy(&bytes[static_cast<size_t>(lane) * op_->size], &bits, op_->size);
    }
    const auto [found, is_new] = constants_.try_emplace(std::move(bytes));
    if (is_new) found->second = out_.newLabel();
    return x86::ptr(found->second);
  }
  Mem first_lanes(int64_t count) {
    return pooled([&](int lane) { return lane < count ? -1 : 0; });
  }

  Mem address() {
    constexpr x86::Gp holders[] = {x86::rsi, x86::r8, x86::r9};
    const size_t which = static_cast<size_t>(op_->operand) % addresses_.size();
    if (std::exchange(addresses_[which], op_->operand) != op_->operand)
      out_.mov(holders[which], x86::ptr(x86::rdi, static_cast<int32_t>(8 * op_->operand)));
    const auto offset = static_cast<int32_t>(op_->number);
    if (offset != op_->number) {  // an element far into a large tensor
      out_.mov(x86::rax, op_->number);
      return x86::ptr(holders[which], x86::rax);
    }
    return op_->stride == 0 ? x86::ptr(holders[which], offset)
                            : x86::ptr(holders[which], x86::rcx, op_->stride - 1U, offset);
  }

  /// Makes the next instruction touch only the operation's lanes, on AVX-512.
  x86::Assembler& masked() {
    out_.mov(x86::eax, (1 << op_->lanes) - 1);
    out_.kmovw(x86::k1, x86::eax);
    return out_.k(x86::k1);
  }

  void write_load() {
    const Mem from = address();
    const Vec to = registers_->result();
    if (is_whole()) return emit(PACKED(movu), to, from);
    if (op_->size == 1) {
      out_.movzx(x86::eax, from.cloneResized(1));
      return emit(x86::Inst::kIdVmovd, to, x86::eax);
    }
    if (op_->lanes == 1) return emit(SINGLE(mov), to.xmm(), from);
    if (bytes_ == 64) return void(masked().z().emit(PACKED(movu), to, from));
    out_.vmovups(spare_, first_lanes(op_->lanes));
    emit(PACKED(maskmov), to, spare_, from);
  }

  // A part goes in pieces of falling size: a masked store is slow on AMD's CPUs, and no load can
  // take its bytes on their way to the cache.
  void write_store() {
    Vec from = in(0);
    Mem to = address();
    if (op_->size == 1) return emit(x86::Inst::kIdVpextrb, to, from, imm(0));
    int left = op_->lanes * op_->size;
    for (int piece = bytes_; left > 0; piece /= 2) {
      if (left < piece) continue;
      const Vec part = vector_register(piece, static_cast<int>(from.id()));
      emit(piece == 4   ? x86::Inst::kIdVmovss
           : piece == 8 ? x86::Inst::kIdVmovsd
                        : x86::Inst::kIdVmovups,
           to, part);
      to.addOffset(piece);
      if ((left -= piece) > 0) swap_lanes(spare_, std::exchange(from, spare_), piece);
    }
  }

  /// The loop's progress counts bytes of floats.
  Mem bool_address() {
    Mem place = address();
    if (op_->stride == 0) return place;
    out_.mov(x86::r10, x86::rcx);
    out_.shr(x86::r10, op_->size == 4 ? 2 : 3);
    place.setIndex(x86::r10);
    return place;
  }

  void write_bool_load() {
    const Mem from = bool_address();
    const uint32_t widen = op_->size == 4 ? x86::Inst::kIdVpmovzxbd : x86::Inst::kIdVpmovzxbq;
    if (op_->stride != 0 && is_whole()) return write_from(widen, from);
    out_.vpbroadcastb(spare_.xmm(), from);
    for (int lane = 1; lane < op_->lanes * op_->stride; ++lane)
      out_.vpinsrb(spare_.xmm(), spare_.xmm(), from.cloneAdjusted(lane), lane);
    write_from(widen, spare_.xmm());
  }

  void write_bool_store() {
    const Vec mask = in(0);
    Mem to = bool_address();
    if (bytes_ == 64)
      emit(op_->size == 4 ? x86::Inst::kIdVpmovd2m : x86::Inst::kIdVpmovq2m, x86::k1, mask);
    bytes_ == 64 ? emit(x86::Inst::kIdKmovw, x86::eax, x86::k1)
                 : emit(PACKED(movmsk), x86::eax, mask);
    for (int left = op_->lanes; left > 0;) {
      const int piece = left >= 4 ? 4 : 1;
      out_.mov(x86::edx, 0x01010101);
      out_.pdep(x86::edx, x86::eax, x86::edx);
      piece == 4 ? emit(x86::Inst::kIdMov, to, x86::edx) : emit(x86::Inst::kIdMov, to, x86::dl);
      to.addOffset(piece);
      if ((left -= piece) > 0) out_.shr(x86::eax, piece);
    }
  }

  void write_binary(uint32_t id, bool commutes) {
    const size_t first = commutes && !registers_->has_register(op_->inputs[0]) ? 1 : 0;
    const Vec a = in(first);
    write_from(id, a, anywhere(1 - first));
  }

  void write_unary(uint32_t id, const auto&... rest) {
    const Vec x = in(0);
    is_scalar_ ? write_from(id, x, x, rest...) : write_from(id, x, rest...);
  }

  // It writes over its addend, or over a factor.
  void write_fma() {
    const auto [a, b, c, unused, unused_too] = op_->inputs;
    if (!registers_->may_overwrite(c) &&
        (registers_->may_overwrite(a) || registers_->may_overwrite(b) ||
         !registers_->has_register(a) || !registers_->has_register(b))) {
      const bool over_a = registers_->may_overwrite(a) ||
                          (!registers_->may_overwrite(b) && !registers_->has_register(a));
      const Vec factor = in(over_a ? 1 : 0);
      const Operand addend = anywhere(2);
      return emit(FITTING(fmadd213), registers_->result_from(over_a ? a : b), factor, addend);
    }
    const size_t first = registers_->has_register(a) ? 0 : 1;
    const Vec factor = in(first);
    const Operand other = anywhere(1 - first);
    emit(FITTING(fmadd231), registers_->result_from(c), factor, other);
  }

  void write_comparison() {
    const Vec a = in(0);
    const Operand b = anywhere(1);
    if (bytes_ != 64) return write_from(FITTING(cmp), a, b, imm(op_->number));
    emit(PACKED(cmp), x86::k1, a, b, imm(op_->number));
    write_from(op_->size == 4 ? x86::Inst::kIdVpmovm2d : x86::Inst::kIdVpmovm2q, x86::k1);
  }

  void write_selection() {
    if (bytes_ == 64) {
      constexpr int first_picks_second_or_third = 0xCA;
      const Vec set = in(1);
      const Operand unset = anywhere(2);
      return emit(x86::Inst::kIdVpternlogq, registers_->result_from(op_->inputs[0]), set, unset,
                  imm(first_picks_second_or_third));
    }
    const Vec mask = in(0), unset = in(2);
    write_from(PACKED(blendv), unset, anywhere(1), mask);
  }

  void write_widening() {
    if (is_scalar_) return write_unary(x86::Inst::kIdVcvtss2sd);
    Vec from = in(0);
    if (op_->number == 1) swap_lanes(spare_, std::exchange(from, spare_), bytes_ / 2);
    write_from(x86::Inst::kIdVcvtps2pd, vector_register(bytes_ / 2, static_cast<int>(from.id())));
  }

  /// Of the lowest lane.
  void write_narrowing() {
    const Vec from = in(0).xmm();
    emit(x86::Inst::kIdVcvtsd2ss, registers_->result().xmm(), from, from);
  }

  void write_every_second() {
    const Vec a = in(0), b = in(1);
    if (bytes_ == 64) {
      const int half = bytes_ / op_->size / 2;
      const Vec to = registers_->result();
      out_.vmovups(spare_, pooled([&](int lane) { return 2 * lane + (lane < half ? 0 : 1); }));
      emit(PACKED(permi2), spare_, a, b);
      return emit(x86::Inst::kIdVmovaps, to, spare_);
    }
    emit(PACKED(shuf), spare_, a, b, imm(op_->size == 4 ? 0b11'01'10'00 : 0b1010));
    write_from(x86::Inst::kIdVpermpd, spare_, imm(0b11'01'10'00));
  }

  void swap_lanes(const Vec& to, const Vec& from, int64_t distance) {
    constexpr int far_pairs = 0b01'00'11'10, neighbours = 0b10'11'00'01;
    if (distance < 16)
      return emit(x86::Inst::kIdVpermilps, to, from, imm(distance == 8 ? far_pairs : neighbours));
    if (bytes_ == 32) return emit(x86::Inst::kIdVperm2f128, to, from, from, imm(1));
    emit(x86::Inst::kIdVshuff64x2, to, from, from, imm(distance == 32 ? far_pairs : neighbours));
  }

  void write_swap() {
    const Vec from = in(0);
    swap_lanes(registers_->result(), from, op_->number);
  }

  Detour detour(size_t first_input) {
    Detour made{op_};
    for (size_t k = first_input; k < op_->inputs.size() && op_->inputs[k] >= 0; ++k)
      made.inputs.push_back(anywhere(k));
    made.result =
        op_->code == Code::mend ? registers_->result_from(op_->inputs[0]) : registers_->result();
    return made;
  }

  void write_mend() {
    const Vec size = in(1), limit = in(2);
    Detour& mending = detours_.emplace_back(detour(3));
    mending.start = out_.newLabel();
    mending.back = out_.newLabel();
    if (is_scalar_) {
      emit(SINGLE(ucomi), limit, size);
      out_.jb(mending.start);
    } else {
      emit(PACKED(cmp), bytes_ == 64 ? Operand(x86::k1) : Operand(spare_), size, limit,
           imm(not_at_most));
      bytes_ == 64 ? emit(x86::Inst::kIdKmovw, x86::eax, x86::k1)
                   : emit(PACKED(movmsk), x86::eax, spare_);
      out_.test(x86::eax, (1 << op_->lanes) - 1);
      out_.jnz(mending.start);
    }
    out_.bind(mending.back);
  }

  void write_call(const Detour& call) {
    for (int offset = 0; const Operand& input : call.inputs) {
      if (input.isMem()) emit(x86::Inst::kIdVmovups, spare_, input);
      emit(x86::Inst::kIdVmovups, x86::ptr(x86::rsp, offset += slot_bytes),
           input.isMem() ? Operand(spare_) : input);
    }
    out_.mov(x86::rax, call.operation->number);
    out_.mov(x86::edx, call.operation->lanes);
    out_.call(caller_);
    if (!is_scalar_) return emit(x86::Inst::kIdVmovups, call.result, x86::ptr(x86::rsp));
    const uint8_t size = call.operation->size;  // a wider load would wait for the store
    if (size == 1) out_.movzx(x86::eax, x86::byte_ptr(x86::rsp));
    if (size == 4) out_.mov(x86::eax, x86::ptr(x86::rsp));
    if (size == 8) out_.mov(x86::rax, x86::ptr(x86::rsp));
    emit(x86::Inst::kIdVmovq, call.result, x86::rax);
  }

  /// Calls the loop in rax on edx elements, and keeps all registers that hold something.
  void write_caller() {
    constexpr x86::Gp kept[] = {x86::rdi, x86::rcx, x86::rsi, x86::r8,
                                x86::r9};  // these align the stack
    const int room = register_count_ * bytes_;
    out_.bind(caller_);
    for (const x86::Gp& each : kept) out_.push(each);
    out_.lea(x86::rdi, x86::ptr(x86::rsp, 8 * (1 + std::ssize(kept))));
    out_.sub(x86::rsp, room);
    for (int k = 0; k < register_count_; ++k)
      out_.vmovups(x86::ptr(x86::rsp, k * bytes_), vector_register(bytes_, k));
    if (!is_scalar_) out_.vzeroupper();
    out_.mov(x86::rsi, x86::rax);
    out_.mov(x86::rax, reinterpret_cast<intptr_t>(run_loop));
    out_.call(x86::rax);
    for (int k = 0; k < register_count_; ++k)
      out_.vmovups(vector_register(bytes_, k), x86::ptr(x86::rsp, k * bytes_));
    out_.add(x86::rsp, room);
    for (const x86::Gp& each : kept | std::views::reverse) out_.pop(each);
    out_.ret();
  }

  const Listing& listing_;
  const int bytes_;  // of a register
  const bool is_scalar_;
  const int register_count_;
  const Vec spare_;  // holds nothing from one operation to the next; the totals come just below it
  FirstError errors_;
  asmjit::CodeHolder code_;
  x86::Assembler out_;
  Label caller_;
  std::map<std::string, Label> constants_;
  std::vector<Detour> detours_;
  int32_t frame_bytes_ = call_bytes;
  int64_t progress_ = 0;
  std::optional<Allocator> registers_;  // of the section at hand
  std::array<int64_t, 3> addresses_{};  // the operands whose addresses are in registers
  const Operation* op_ = nullptr;
};

#undef PACKED
#undef SINGLE
#undef FITTING

}  // namespace

Encoding encode(const Listing& listing) { return Encoder(listing).run(); }

}  // namespace reel::detail::machine
