// From a listing to x86-64 code, for AVX2 or AVX-512.
#include <reel/detail/fail.h>

#include <cstring>

#include "codegen/machine/emitter.h"

namespace reel::detail::compiler::machine {
namespace {

// The code follows System V's convention, and on Windows a few instructions translate its calls.
#ifdef _WIN32
constexpr bool is_for_windows = true;
#else
constexpr bool is_for_windows = false;
#endif

/// The stack starts with room for the result and the three inputs of a call.
constexpr int slot_bytes = 64, call_bytes = 4 * slot_bytes;
/// No more than a page, so that the code cannot step over the guard page of a small stack.
constexpr int most_stack_bytes = is_for_windows ? 3584 : 4096;

void run_loop(char* slots, host::Loop loop, int64_t count) {
  const void* const inputs[] = {slots + slot_bytes, slots + 2 * slot_bytes, slots + 3 * slot_bytes};
  loop(slots, inputs, 0, count);
}

class Encoder : Emitter {
 public:
  explicit Encoder(const Listing& listing) : Emitter(listing.register_bytes), listing_(listing) {
    caller_ = out_.newLabel();
  }

  Encoding run() {
    write_caller();
    out_.align(asmjit::AlignMode::kCode, 16);
    const size_t entry = out_.offset();
    if (is_for_windows) write_entry_for_windows();
    out_.push(x86::rbp);
    out_.mov(x86::rbp, x86::rsp);
    out_.and_(x86::rsp, -slot_bytes);
    const size_t frame_at = out_.offset();
    write_frame(0, true);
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
    const size_t end = out_.offset();
    frame_bytes_ = static_cast<int32_t>(ceil_div(frame_bytes_, slot_bytes) * slot_bytes);
    const bool is_on_stack = frame_bytes_ <= most_stack_bytes;
    out_.setOffset(frame_at);
    write_frame(is_on_stack ? frame_bytes_ : call_bytes, is_on_stack);
    if (errors_.error == asmjit::kErrorOutOfMemory) throw std::bad_alloc();
    if (errors_.error)
      fail("compile",
           "asmjit refused an instruction: ", asmjit::DebugUtils::errorAsString(errors_.error));
    return {{out_.bufferData(), out_.bufferData() + end}, entry, is_on_stack ? 0 : frame_bytes_};
  }

 private:
  /// A call, with the places of its values.
  struct Detour {
    const Operation* operation;
    std::vector<Operand> inputs;
    Vec result;
    Label start, back;
  };

  /// Saves the registers that Windows lets no function change, and calls what follows.
  void write_entry_for_windows() {
    constexpr int first_saved = 6, saved_count = 10;
    const Label body = out_.newLabel();
    out_.push(x86::rdi);
    out_.push(x86::rsi);
    out_.sub(x86::rsp, 16 * saved_count);
    for (int k = 0; k < saved_count; ++k)
      out_.vmovups(x86::ptr(x86::rsp, 16 * k), x86::xmm(first_saved + k));
    out_.mov(x86::rdi, x86::rcx);
    out_.call(body);
    for (int k = 0; k < saved_count; ++k)
      out_.vmovups(x86::xmm(first_saved + k), x86::ptr(x86::rsp, 16 * k));
    out_.add(x86::rsp, 16 * saved_count);
    out_.pop(x86::rsi);
    out_.pop(x86::rdi);
    out_.ret();
    out_.bind(body);
  }

  /// It has the same length in either form, so it can be written again once the size is known.
  void write_frame(int32_t stack_bytes, bool spills_to_stack) {
    out_.long_().sub(x86::rsp, stack_bytes);
    spills_to_stack ? out_.lea(spill_base, x86::ptr(x86::rsp))
                    : out_.mov(spill_base, x86::ptr(x86::rdi, -8));
  }

  void write_section(const Section& section) {
    registers_.emplace(out_, section, bytes_, register_count_ - 1 - listing_.total_count,
                       call_bytes);
    addresses_.fill(-1);
    if (section.restarts) {
      progress_ = 0;
      for (const x86::Gp& each : {x86::ecx, x86::r10d}) out_.xor_(each, each);
    }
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
    if (section.row_advance != 0) out_.add(x86::r10, section.row_advance);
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
      case Code::constant:     return registers_->view(at, pooled([&](int) { return op_->number; }));
      case Code::first_lanes:  return registers_->view(at, first_lanes(op_->number));
      case Code::alternate_lanes: return registers_->view(at, pooled([&](int lane) { return lane & op_->number ? 0 : -1; }));
      case Code::load:         return write_load();
      case Code::broadcast:    return write_from(REEL_SINGLE(broadcast), address());
      case Code::store:        return write_store();
      case Code::load_bools:   return write_bool_load();
      case Code::store_bools:  return write_bool_store();
      case Code::read_total:   return write_from(Inst::kIdVmovaps, total());
      case Code::write_total:  return emit(Inst::kIdVmovups, total(), anywhere(0));
      case Code::add:          return write_binary(REEL_FITTING(add), true);
      case Code::sub:          return write_binary(REEL_FITTING(sub), false);
      case Code::mul:          return write_binary(REEL_FITTING(mul), true);
      case Code::div:          return write_binary(REEL_FITTING(div), false);
      case Code::min:          return write_binary(REEL_FITTING(min), false);
      case Code::sqrt:         return write_unary(REEL_FITTING(sqrt));
      case Code::fma:          return write_fma();
      case Code::round:        return write_unary(bytes_ == 64 ? REEL_PACKED(rndscale) : REEL_FITTING(round), imm(op_->number));
      case Code::compare:      return write_comparison();
      case Code::widen:        return write_widening();
      case Code::narrow:       return write_narrowing();
      case Code::add_integers: return write_binary(Inst::kIdVpaddq, true);
      case Code::select:       return write_selection();
      case Code::bit_and:      return write_binary(REEL_PACKED(and), true);
      case Code::bit_and_not:  return write_binary(REEL_PACKED(andn), false);
      case Code::bit_or:       return write_binary(REEL_PACKED(or), true);
      case Code::bit_xor:      return write_binary(REEL_PACKED(xor), true);
      case Code::shift_left:   return write_from(is_narrow ? Inst::kIdVpslld : Inst::kIdVpsllq, in(0), imm(op_->number));
      case Code::shift_right:  return write_from(is_narrow ? Inst::kIdVpsrld : Inst::kIdVpsrlq, in(0), imm(op_->number));
      case Code::every_second: return write_every_second();
      case Code::swap_lanes:   return write_swap();
      case Code::call:         return write_call(detour(0));
      case Code::mend:         return write_mend();
    }
    // clang-format on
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
      return emit(REEL_FITTING(fmadd213), registers_->result_from(over_a ? a : b), factor, addend);
    }
    const size_t first = registers_->has_register(a) ? 0 : 1;
    const Vec factor = in(first);
    const Operand other = anywhere(1 - first);
    emit(REEL_FITTING(fmadd231), registers_->result_from(c), factor, other);
  }

  void write_comparison() {
    const Vec a = in(0);
    const Operand b = anywhere(1);
    if (bytes_ != 64) return write_from(REEL_FITTING(cmp), a, b, imm(op_->number));
    emit(REEL_PACKED(cmp), x86::k1, a, b, imm(op_->number));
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
    write_from(REEL_PACKED(blendv), unset, anywhere(1), mask);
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
      emit(REEL_PACKED(permi2), spare_, a, b);
      return emit(x86::Inst::kIdVmovaps, to, spare_);
    }
    emit(REEL_PACKED(shuf), spare_, a, b, imm(op_->size == 4 ? 0b11'01'10'00 : 0b1010));
    write_from(x86::Inst::kIdVpermpd, spare_, imm(0b11'01'10'00));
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
      emit(REEL_SINGLE(ucomi), limit, size);
      out_.jb(mending.start);
    } else {
      emit(REEL_PACKED(cmp), bytes_ == 64 ? Operand(x86::k1) : Operand(spare_), size, limit,
           imm(not_at_most));
      bytes_ == 64 ? emit(x86::Inst::kIdKmovw, x86::eax, x86::k1)
                   : emit(REEL_PACKED(movmsk), x86::eax, spare_);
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
    constexpr x86::Gp kept[] = {
        x86::rdi, x86::rcx, x86::rsi,  x86::r8,
        x86::r9,  x86::r10, spill_base};  // an odd number of them aligns the stack
    const int room = register_count_ * bytes_;
    out_.bind(caller_);
    for (const x86::Gp& each : kept) out_.push(each);
    out_.lea(x86::rdi, x86::ptr(x86::rsp, 8 * (1 + std::ssize(kept))));
    out_.sub(x86::rsp, room);
    for (int k = 0; k < register_count_; ++k)
      out_.vmovups(x86::ptr(x86::rsp, k * bytes_), vector_register(bytes_, k));
    if (!is_scalar_) out_.vzeroupper();
    constexpr int home_bytes = 32;  // which a callee on Windows may use
    if (is_for_windows) {
      out_.mov(x86::rcx, x86::rdi);
      out_.mov(x86::r8, x86::rdx);
      out_.sub(x86::rsp, home_bytes);
    }
    out_.mov(is_for_windows ? x86::rdx : x86::rsi, x86::rax);
    out_.mov(x86::rax, reinterpret_cast<intptr_t>(run_loop));
    out_.call(x86::rax);
    if (is_for_windows) out_.add(x86::rsp, home_bytes);
    for (int k = 0; k < register_count_; ++k)
      out_.vmovups(vector_register(bytes_, k), x86::ptr(x86::rsp, k * bytes_));
    out_.add(x86::rsp, room);
    for (const x86::Gp& each : kept | std::views::reverse) out_.pop(each);
    out_.ret();
  }

  const Listing& listing_;
  Label caller_;
  std::vector<Detour> detours_;
  int32_t frame_bytes_ = call_bytes;
  int64_t progress_ = 0;
};

}  // namespace

Encoding encode(const Listing& listing) { return Encoder(listing).run(); }

}  // namespace reel::detail::compiler::machine
