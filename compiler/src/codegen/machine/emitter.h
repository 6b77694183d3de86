// What the instructions of all operations are written with. rdi holds the operands' addresses, rcx
// the loop's progress in bytes, r10 that in a product's rows, and rsi, r8 and r9 the addresses that
// were used last.
#pragma once

#include <cstring>
#include <map>

#include "codegen/machine/allocator.h"

// An instruction by the size of the operation's lanes, and then also by whether it is for scalars.
#define REEL_PACKED(name) (op_->size == 4 ? x86::Inst::kIdV##name##ps : x86::Inst::kIdV##name##pd)
#define REEL_SINGLE(name) (op_->size == 4 ? x86::Inst::kIdV##name##ss : x86::Inst::kIdV##name##sd)
#define REEL_FITTING(name) (is_scalar_ ? REEL_SINGLE(name) : REEL_PACKED(name))

namespace reel::detail::compiler::machine {

using asmjit::imm;
using asmjit::Label;
using asmjit::Operand;
using x86::Mem;
using x86::Vec;

/// Keeps the first error for later, since no exception may pass through asmjit.
struct FirstError : asmjit::ErrorHandler {
  void handleError(asmjit::Error code, const char* /*message*/,
                   asmjit::BaseEmitter* /*origin*/) override {
    if (!error) error = code;
  }
  asmjit::Error error = asmjit::kErrorOk;
};

class Emitter {
 protected:
  explicit Emitter(int register_bytes)
      : bytes_(register_bytes),
        is_scalar_(bytes_ == scalar_bytes),
        register_count_(bytes_ == 64 ? 32 : 16),
        spare_(vector_register(bytes_, register_count_ - 1)) {
    code_.init(asmjit::Environment::host());
    code_.setErrorHandler(&errors_);
    code_.attach(&out_);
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

  void swap_lanes(const Vec& to, const Vec& from, int64_t distance) {
    constexpr int far_pairs = 0b01'00'11'10, neighbours = 0b10'11'00'01;
    if (distance < 16)
      return emit(x86::Inst::kIdVpermilps, to, from, imm(distance == 8 ? far_pairs : neighbours));
    if (bytes_ == 32) return emit(x86::Inst::kIdVperm2f128, to, from, from, imm(1));
    emit(x86::Inst::kIdVshuff64x2, to, from, from, imm(distance == 32 ? far_pairs : neighbours));
  }

  // In accesses.cpp.
  Mem address();
  Mem bool_address();
  x86::Assembler& masked();
  void write_load();
  void write_store();
  void write_bool_load();
  void write_bool_store();

  const int bytes_;  // of a register
  const bool is_scalar_;
  const int register_count_;
  const Vec spare_;  // holds nothing from one operation to the next; the totals come just below it
  FirstError errors_;
  asmjit::CodeHolder code_;
  x86::Assembler out_;
  std::map<std::string, Label> constants_;
  std::optional<Allocator> registers_;  // of the section at hand
  std::array<int64_t, 3> addresses_{};  // the operands whose addresses are in registers
  const Operation* op_ = nullptr;
};

}  // namespace reel::detail::compiler::machine
