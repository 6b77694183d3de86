// Turns the traces of one function, taken at several sizes, into nodes.
#pragma once

#include <reel/internal/checks.h>
#include <reel/internal/transaction.h>
#include "export/pure_trace.h"

#include "export/sizes.h"

namespace reel::detail::onnx {

/// A value as the graph has it. ONNX broadcasts by itself, so repetition is put off.
struct Written {
  Symbol symbol;
  uint32_t repeated = 0;  // a bit for each axis that the symbol lacks, or has with size 1
};

/// The initializers that some variables become, by their arrays.
using WeightNames = std::map<const void*, TensorProto>;

class Exporter {
 public:
  /// The traces must do the same.
  Exporter(Builder& graph, SizeFormulas known, std::vector<PureTrace> traces,
           const WeightNames& names);

  void bind(size_t value, Written written);
  /// Writes all steps, once the inputs are bound.
  void write_steps();
  /// Adds the trace's results to the graph's outputs, under these names or under numbers.
  void write_results(const Names& names);
  [[nodiscard]] ValueInfoProto info_of(size_t value, Symbol symbol) const;

  [[nodiscard]] const PureTrace& first() const { return traces_[0]; }
  [[nodiscard]] Sizes shape_of(size_t value) const;

  // The rest concern the step at hand.

  [[nodiscard]] const PureTrace::Step& step() const { return first().steps[at_]; }
  /// The attributes in the first trace, for those that no size affects.
  template <class A>
  [[nodiscard]] const A& attributes() const {
    return step().attributes.as<A>();
  }
  /// The step in each trace.
  [[nodiscard]] std::vector<const PureTrace::Step*> steps() const;

  [[nodiscard]] bool has(size_t k) const;
  /// An input with all of its elements, or nothing if it is left out.
  Symbol operator[](size_t k);
  /// An input that may need broadcasting.
  Written compact(size_t k);
  /// An input that is one number, the same at every size.
  [[nodiscard]] std::optional<double> number(size_t k) const;
  [[nodiscard]] Sizes input_shape(size_t k) const { return shape_of(step().inputs[k]); }
  [[nodiscard]] Sizes output_shape() const { return shape_of(step().outputs[0]); }
  [[nodiscard]] int input_rank(size_t k) const;
  [[nodiscard]] DType output_dtype() const { return first().values[step().outputs[0]].dtype; }
  /// Sets an output, converted to its dtype.
  void give(Symbol symbol, size_t k = 0, uint32_t repeated = 0);

  /// A size that is the same in each trace.
  [[nodiscard]] Size constant_size(int64_t size) const {
    return Size(traces_.size(), size);
  }  // NOLINT(*-braced-init-list)
  Symbol reshaped(Symbol x, Sizes shape);
  Symbol expanded(Symbol x, const Sizes& shape);
  /// 0, 1, ... as an i64 vector.
  Symbol counting(const Size& count);

  Builder& builder;
  SizeFormulas formulas;
  std::map<Size, std::string> axis_names;
  const WeightNames& weight_names;

 private:
  Written written(size_t value);
  Symbol whole(size_t value);
  Symbol constant_of(size_t value);
  void require_alike() const;

  std::vector<PureTrace> traces_;
  std::vector<Written> written_;
  Symbols wholes_;
  size_t at_ = 0;
};

// Each writes the step at hand, or returns false if it is none of its own.
bool write_elementwise(Exporter& e);
bool write_structure(Exporter& e);
bool write_layer(Exporter& e);
void write_composite(Exporter& e);
void write_fourier(Exporter& e);
void write_stft(Exporter& e);
void write_resize(Exporter& e);

/// Bools [rows, columns] that hold on the diagonal and below it.
Symbol lower_triangle(Exporter& e, const Size& rows, const Size& columns);
/// With no axes it changes nothing.
Symbol reduced(const char* op, Symbol x, const Integers& axes, bool keepdim = true);
Integers axes_in(uint32_t mask);

}  // namespace reel::detail::onnx
