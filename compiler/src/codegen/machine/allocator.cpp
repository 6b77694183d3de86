#include "codegen/machine/allocator.h"

#include <cassert>

namespace reel::detail::compiler::machine {

Allocator::Allocator(x86::Assembler& out, const Section& section, int register_bytes, int count,
                     int first_spill)
    : out_(out),
      operations_(section.operations),
      register_bytes_(register_bytes),
      values_(operations_.size()),
      later_uses_(operations_.size()),
      holders_(static_cast<size_t>(count), -1),
      spill_end_(first_spill) {
  for (int at = static_cast<int>(operations_.size()) - 1; at >= 0; --at) {
    values_[at].is_needed = values_[at].next_use >= 0 || operations_[at].has_effect();
    if (!values_[at].is_needed) continue;
    const auto& inputs = operations_[at].inputs;
    for (size_t k = 0; k < inputs.size() && inputs[k] >= 0; ++k)
      later_uses_[at][k] = values_[inputs[k]].next_use;
    for (size_t k = 0; k < inputs.size() && inputs[k] >= 0; ++k) values_[inputs[k]].next_use = at;
  }
}

void Allocator::begin(int at) {
  if (at_ >= 0) drop_dead_inputs();
  at_ = at;
  reserved_ = 0;
  for (size_t k = 0; const int input : operations_[at].inputs) {
    if (input < 0) break;
    values_[input].next_use = later_uses_[at][k++];
    if (has_register(input)) reserved_ |= 1U << values_[input].number;
  }
}

void Allocator::drop_dead_inputs() {
  for (const int input : operations_[at_].inputs) {
    if (input < 0 || values_[input].next_use >= 0) continue;
    Value& dead = values_[input];
    if (dead.number >= 0) holders_[std::exchange(dead.number, -1)] = -1;
    if (std::exchange(dead.is_spilled, false)) free_spills_.push_back(*dead.home);
  }
}

int Allocator::free_register() {
  int chosen = -1;
  for (int number = 0; number < std::ssize(holders_); ++number) {
    if (holders_[number] < 0) return number;
    if (reserved_ >> number & 1) continue;
    if (chosen < 0 || values_[holders_[number]].next_use > values_[holders_[chosen]].next_use)
      chosen = number;
  }
  assert(chosen >= 0 && "no operation needs all registers");
  Value& evicted = values_[std::exchange(holders_[chosen], -1)];
  evicted.number = -1;
  if (evicted.home) return chosen;
  if (free_spills_.empty())
    free_spills_.push_back(
        x86::ptr(spill_base, std::exchange(spill_end_, spill_end_ + register_bytes_)));
  evicted.home = free_spills_.back();
  evicted.is_spilled = true;
  free_spills_.pop_back();
  out_.vmovups(*evicted.home, vector_register(register_bytes_, chosen));
  return chosen;
}

x86::Vec Allocator::assign(int value, int number) {
  if (holders_[number] >= 0) values_[holders_[number]].number = -1;
  holders_[number] = value;
  values_[value].number = number;
  reserved_ |= 1U << number;
  return vector_register(register_bytes_, number);
}

asmjit::Operand Allocator::anywhere(int value) {
  if (has_register(value)) return in_register(value);
  return *values_[value].home;
}

x86::Vec Allocator::in_register(int value) {
  if (has_register(value)) return vector_register(register_bytes_, values_[value].number);
  const x86::Vec loaded = assign(value, free_register());
  out_.vmovups(loaded, *values_[value].home);
  return loaded;
}

x86::Vec Allocator::result() {
  for (const int input : operations_[at_].inputs) {
    if (input >= 0 && may_overwrite(input)) return assign(at_, values_[input].number);
  }
  return assign(at_, free_register());
}

x86::Vec Allocator::result_from(int value) {
  if (may_overwrite(value)) return assign(at_, values_[value].number);
  const asmjit::Operand source = anywhere(value);
  const x86::Vec copy = assign(at_, free_register());
  out_.emit(x86::Inst::kIdVmovups, copy, source);
  return copy;
}

}  // namespace reel::detail::compiler::machine
