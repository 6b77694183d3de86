#include "trace/function_tracer.h"

#include <reel/detail/fail.h>
#include <reel/detail/flat_call.h>
#include <reel/internal/builtins.h>

#include <algorithm>
#include <cstring>

// These are null unless the program has AddressSanitizer, whether or not reel was built with it.
#ifdef __ELF__
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void* __asan_get_current_fake_stack();
extern "C" [[gnu::weak, gnu::visibility("default")]] void* __asan_addr_is_in_fake_stack(
    void* fake_stack, void* address, void** begin, void** end);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif

namespace reel::detail {

std::string Obstacle::text() const {
  switch (kind) {
    case Kind::host_read:
      return join(op, " reads a value on the host", action);
    case Kind::custom_op:
      return join("the custom op ", op,
                  " refers to a local variable or to a tensor that is no input, or does not repeat "
                  "its results");
    case Kind::bad_values:
      return "it catches an error that depends on values";
    case Kind::escaping_tensor:
      return "it keeps a tensor that it computes outside of its results and Variables";
    case Kind::lasting_variable:
      return "it makes a Variable that outlives the call";
    default:
      return join(op, " ", action);
  }
}

const Trace::CellRead* Trace::read_of(const Cell& cell) const {
  const size_t* const position = read_positions.find(cell.id());
  return position ? &reads[*position] : nullptr;
}

const Obstacle* Trace::main_obstacle() const {
  const auto lasting = std::ranges::find(obstacles, false, &Obstacle::may_pass);
  return lasting != obstacles.end() ? &*lasting : obstacles.empty() ? nullptr : obstacles.data();
}

void Trace::restore_flags() const {
  for (const auto& [flag, before] : written_flags) flag->value = before;
}

namespace {

/// AddressSanitizer keeps local variables off the stack. For one of those, this is the address of
/// its function's frame.
uintptr_t place_of(void* address) {
#ifdef __ELF__
  if (__asan_get_current_fake_stack) {
    void* const frame =
        __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), address, nullptr, nullptr);
    if (frame) return reinterpret_cast<uintptr_t>(frame);
  }
#endif
  return reinterpret_cast<uintptr_t>(address);
}

}  // namespace

bool refers_to_stack(std::span<const std::byte> captures, const void* frame) {
  constexpr uintptr_t largest_stack = uintptr_t{64} << 20;
  const auto here = reinterpret_cast<uintptr_t>(REEL_FRAME_ADDRESS());
  const uintptr_t depth = frame ? reinterpret_cast<uintptr_t>(frame) - here : largest_stack;
  for (void* word = nullptr; captures.size() >= sizeof word;
       captures = captures.subspan(sizeof word)) {
    std::memcpy(static_cast<void*>(&word), captures.data(), sizeof word);
    if (place_of(word) - here < depth) return true;
  }
  return false;
}

void FunctionTracer::run(const std::function<void()>& function) {
  frame_ = REEL_FRAME_ADDRESS();
  if (!transaction_) transaction_.emplace();
  try {
    function();
  } catch (...) {
    trace_.error = std::current_exception();
  }
  trace_.writes = &transaction_->lasting_writes();
  // A program would call a custom op only now, when what that refers to may have changed.
  for (const auto& [name, is_repeatable] : trace_.recorded_code) {
    if (!trace_.error && trace_.obstacles.empty() && !is_repeatable())
      note({Obstacle::Kind::custom_op, name});
  }
  if (!trace_.reads.empty()) {
    std::erase_if(*trace_.writes, [&](const Transaction::Write& write) {
      const Trace::CellRead* const read = trace_.read_of(write.cell);
      return read && read->input && are_identical({&write.value, 1}, {&read->stand_in, 1});
    });
  }
  if (new_cells_.empty()) return;
  const auto is_alive = [](const LeafOwner& owner) { return !owner.expired(); };
  const auto is_new = [&](const Transaction::Write& write) { return has_made(write.cell); };
  if (std::ranges::any_of(new_variables_, is_alive) || std::ranges::any_of(*trace_.writes, is_new))
    note({Obstacle::Kind::lasting_variable});
}

void FunctionTracer::note(Obstacle obstacle) {
  if (std::ranges::count(trace_.obstacles, obstacle.kind, &Obstacle::kind) > 0) return;
  on_obstacle(trace_.obstacles.emplace_back(std::move(obstacle)));
}

bool FunctionTracer::is_first_read(const Cell& cell) const {
  return transaction_ && !trace_.writes && !trace_.read_of(cell) && !transaction_->covers(cell) &&
         !has_made(cell);
}

// The stand-in has an array of its own, so a snapshot of the cell from before the call is a
// constant.
void FunctionTracer::on_cell_read(const Cell& cell) {
  if (!is_first_read(cell)) return;
  Trace::CellRead read{cell, cell.get()};
  if (becomes_input(read.value)) {
    read.input = graph.inputs.size();
    read.stand_in = add_input(read.value);
    transaction_->write(cell, read.stand_in);
  }
  trace_.reads.push_back(std::move(read));
  trace_.read_positions.add(cell.id(), trace_.reads.size() - 1);
}

void FunctionTracer::on_flag_write(const Flag& flag) {
  if (std::ranges::count(trace_.written_flags, flag.state(), &Trace::FlagWrite::flag) == 0)
    trace_.written_flags.push_back({flag.state(), flag.state()->value});
}

void FunctionTracer::on_root(const Tensor& root, const Tensor* source) {
  Tracer::on_root(root, source);
  if (entry_of(root)->kind == Entry::Kind::leaf)
    new_variables_.push_back(entry_of(root)->payload<LeafOwner>());
}

void FunctionTracer::on_host_read(const char* op, const Tensor& /*value*/) {
  note({Obstacle::Kind::host_read, op});
}
void FunctionTracer::on_host_work(const char* op, const char* what) {
  note({Obstacle::Kind::host_state, op, what});
}
void FunctionTracer::on_bad_values(const Call& call) {
  note({Obstacle::Kind::bad_values, about(call.prim).name});
}
void FunctionTracer::on_custom_op(const CustomCall& call) {
  note({Obstacle::Kind::custom_op, call.name});
}
void FunctionTracer::on_custom_code(CustomCode& code) {
  code.may_be_recorded = may_record_code() && !refers_to_stack(code.captures, frame_);
}
void FunctionTracer::on_recorded_code(const std::string& name,
                                      const std::function<bool()>& is_repeatable) {
  trace_.recorded_code.emplace_back(name, is_repeatable);
}
void FunctionTracer::on_hidden_use(const Tensor& value) {
  has_hidden_use_ = has_hidden_use_ || has_computed(value);
}

int FunctionTracer::references_to(const Array& array) const {
  int count = Tracer::references_to(array);
  for (const Trace::CellRead& read : trace_.reads)
    count += (Access::array(read.value) == &array ? 1 : 0) +
             (Access::array(read.stand_in) == &array ? 1 : 0);
  return count;
}

void FunctionTracer::write_in_place(const Cell& cell, const Tensor& positions) {
  if (outer() || has_made(cell) || modes.transaction != &*transaction_ ||
      !transaction_->is_outermost() || !CellSection().owns(cell))
    return;
  let_go();
  const Array &owner = layout_of(cell.committed()), &present = layout_of(cell.read());
  if (owner.base || (&present != &owner && present.base != &owner)) return;
  // The cell holds the owner, and the transaction the present view. The stand-in is another view.
  const Trace::CellRead* const read = trace_.read_of(cell);
  const Array* const stand_in = read ? Access::array(read->stand_in) : nullptr;
  int views = 0;
  for (const Array* view : {&present, stand_in == &present ? nullptr : stand_in}) {
    if (!view || view == &owner) continue;
    if (view->refs.count() != references_to(*view) + (view == &present ? 1 : 0)) return;
    ++views;
  }
  if (owner.refs.count() != references_to(owner) + views + 1) return;
  transaction_->undo_log.note(present, layout_of(positions));
  absorb();
}

}  // namespace reel::detail
