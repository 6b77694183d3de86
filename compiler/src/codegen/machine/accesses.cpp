// Loads and stores, which touch the memory of their elements and no more.
#include "codegen/machine/emitter.h"

namespace reel::detail::compiler::machine {

Mem Emitter::address() {
  constexpr x86::Gp holders[] = {x86::rsi, x86::r8, x86::r9};
  const size_t which = static_cast<size_t>(op_->operand) % addresses_.size();
  if (std::exchange(addresses_[which], op_->operand) != op_->operand)
    out_.mov(holders[which], x86::ptr(x86::rdi, static_cast<int32_t>(8 * op_->operand)));
  const auto offset = static_cast<int32_t>(op_->number);
  if (offset != op_->number) {  // an element far into a large tensor
    out_.mov(x86::rax, op_->number);
    return x86::ptr(holders[which], x86::rax);
  }
  if (op_->stride == by_rows) return x86::ptr(holders[which], x86::r10, 0, offset);
  return op_->stride == 0 ? x86::ptr(holders[which], offset)
                          : x86::ptr(holders[which], x86::rcx, op_->stride - 1U, offset);
}

/// Makes the next instruction touch only the operation's lanes, on AVX-512.
x86::Assembler& Emitter::masked() {
  out_.mov(x86::eax, (1 << op_->lanes) - 1);
  out_.kmovw(x86::k1, x86::eax);
  return out_.k(x86::k1);
}

void Emitter::write_load() {
  const Mem from = address();
  const Vec to = registers_->result();
  if (is_whole()) return emit(REEL_PACKED(movu), to, from);
  if (op_->size == 1) {
    out_.movzx(x86::eax, from.cloneResized(1));
    return emit(x86::Inst::kIdVmovd, to, x86::eax);
  }
  if (is_scalar_) return emit(REEL_SINGLE(mov), to.xmm(), from);
  // The spare lanes repeat the first, so they raise no floating-point exception that it does not.
  if (op_->lanes == 1) return emit(REEL_SINGLE(broadcast), to, from);
  if (bytes_ == 64) {
    emit(REEL_SINGLE(broadcast), to, from);
    return void(masked().emit(REEL_PACKED(movu), to, from));
  }
  out_.vmovups(spare_, first_lanes(op_->lanes));
  emit(REEL_PACKED(maskmov), to, spare_, from);
  emit(REEL_SINGLE(broadcast), spare_, from);
  emit(REEL_PACKED(blend), to, spare_, to, imm((1 << op_->lanes) - 1));
}

// A part goes in pieces of falling size: a masked store is slow on AMD's CPUs, and no load can
// take its bytes on their way to the cache.
void Emitter::write_store() {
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
    left -= piece;
    if (left > 0) swap_lanes(spare_, std::exchange(from, spare_), piece);
  }
}

/// The loop's progress counts bytes of floats.
Mem Emitter::bool_address() {
  Mem view = address();
  if (op_->stride == 0) return view;
  out_.mov(x86::r10, x86::rcx);
  out_.shr(x86::r10, op_->size == 4 ? 2 : 3);
  view.setIndex(x86::r10);
  return view;
}

void Emitter::write_bool_load() {
  const Mem from = bool_address();
  const uint32_t widen = op_->size == 4 ? x86::Inst::kIdVpmovzxbd : x86::Inst::kIdVpmovzxbq;
  if (op_->stride != 0 && is_whole()) return write_from(widen, from);
  if (op_->stride != 0 && bytes_ == 64) {
    const Vec to = registers_->result();
    return void(masked().z().emit(widen, to, from));
  }
  out_.vpbroadcastb(spare_.xmm(), from);
  for (int lane = 1; lane < op_->lanes * op_->stride; ++lane)
    out_.vpinsrb(spare_.xmm(), spare_.xmm(), from.cloneAdjusted(lane), lane);
  write_from(widen, spare_.xmm());
}

void Emitter::write_bool_store() {
  const Vec mask = in(0);
  Mem to = bool_address();
  if (bytes_ == 64)
    emit(op_->size == 4 ? x86::Inst::kIdVpmovd2m : x86::Inst::kIdVpmovq2m, x86::k1, mask);
  bytes_ == 64 ? emit(x86::Inst::kIdKmovw, x86::eax, x86::k1)
               : emit(REEL_PACKED(movmsk), x86::eax, mask);
  for (int left = op_->lanes; left > 0;) {
    const int piece = left >= 4 ? 4 : 1;
    out_.mov(x86::edx, 0x01010101);
    out_.pdep(x86::edx, x86::eax, x86::edx);
    piece == 4 ? emit(x86::Inst::kIdMov, to, x86::edx) : emit(x86::Inst::kIdMov, to, x86::dl);
    to.addOffset(piece);
    left -= piece;
    if (left > 0) out_.shr(x86::eax, piece);
  }
}

}  // namespace reel::detail::compiler::machine
