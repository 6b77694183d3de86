// The one way in which a user's function is traced, for `compile`, `scan` and export.
//
// The function runs in a transaction, so its writes to Variables, gradients and the generator stay
// provisional. For `[&] { count += 1; return x.item(); }` the trace has one cell read, one write
// and one obstacle. A subclass adds the results to the graph, and then commits or drops the run.
#pragma once

#include <reel/detail/flag.h>
#include <reel/internal/transaction.h>

#include <unordered_set>

#include "trace/obstacle.h"
#include "trace/tracer.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// All that one run of a function has done beside the ops of its graph.
struct Trace {
  struct CellRead {
    Cell cell;
    Tensor value;                 // at the first read
    Tensor stand_in;              // which the function has seen in its place, if it is an input
    std::optional<size_t> input;  // the position of that in the graph
  };
  struct FlagWrite {
    std::shared_ptr<Flag::State> flag;
    bool before;
  };

  [[nodiscard]] const CellRead* read_of(const Cell& cell) const;
  /// The first obstacle that is sure to come again, or else the first of all, or null.
  [[nodiscard]] const Obstacle* main_obstacle() const;
  void restore_flags() const;

  std::vector<CellRead> reads;
  AddressMap<size_t> read_positions;         // by the cell's id
  Transaction::WriteList* writes = nullptr;  // of the transaction, once the function has ended
  std::vector<FlagWrite> written_flags;
  std::vector<Obstacle> obstacles;  // the first of each kind
  std::exception_ptr error;
  /// The custom ops that it has recorded, as `on_recorded_code` tells of them.
  std::vector<std::pair<std::string, std::function<bool()>>> recorded_code;
};

/// Whether those bytes hold an address on this thread's stack, between the caller and `frame`. That
/// is how a lambda's `[&]` looks. With no frame, all of the stack counts.
bool refers_to_stack(std::span<const std::byte> captures, const void* frame);

class FunctionTracer : public Tracer {
 protected:
  /// Runs the function, and catches what it throws. It leaves out the writes that change nothing.
  void run(const std::function<void()>& function);
  void note(Obstacle obstacle);
  [[nodiscard]] bool has_made(const Cell& cell) const { return new_cells_.contains(cell.id()); }
  using Tracer::has_made;

  [[nodiscard]] bool may_record_code() const {
    return trace_.obstacles.empty() && !has_hidden_use_;
  }

  /// Whether a cell with that value becomes an input. Otherwise its value is a constant.
  [[nodiscard]] virtual bool becomes_input(const Tensor& /*value*/) const { return true; }
  /// Is told of the first obstacle of each kind.
  virtual void on_obstacle(const Obstacle& /*obstacle*/) {}
  /// Whether the observers have yet to be told of a read of that cell.
  [[nodiscard]] bool is_first_read(const Cell& cell) const;
  /// Lets a small write go into the memory of a large Variable if nobody else can see that memory.
  /// The transaction can take it back.
  void write_in_place(const Cell& cell, const Tensor& positions);

  void on_cell_made(const Cell& cell) override { new_cells_.insert(cell.id()); }
  void on_cell_read(const Cell& cell) override;
  void on_flag_write(const Flag& flag) override;
  void on_root(const Tensor& root, const Tensor* source) override;
  void on_host_read(const char* op, const Tensor& value) override;
  void on_host_work(const char* op, const char* what) override;
  void on_bad_values(const Call& call) override;
  void on_custom_op(const CustomCall& call) override;
  void on_custom_code(CustomCode& code) override;
  void on_recorded_code(const std::string& name,
                        const std::function<bool()>& is_repeatable) override;
  void on_hidden_use(const Tensor& value) override;
  [[nodiscard]] int references_to(const Array& array) const override;

  Trace trace_;
  std::optional<Transaction> transaction_;

 private:
  std::unordered_set<const void*> new_cells_;
  std::vector<LeafOwner> new_variables_;
  bool has_hidden_use_ = false;  // a custom op has used a computed tensor, so it is an obstacle
  const void* frame_ = nullptr;  // on the stack, just outside of the function's own
};

}  // namespace reel::detail

REEL_INTERNAL_END
