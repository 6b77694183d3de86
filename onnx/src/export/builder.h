// Writes the nodes of a graph, with C++'s operators for the commonest.
#pragma once

#include <reel/internal/transaction.h>
#include "format/messages.h"

namespace reel::detail::onnx {

/// The opset that is written: late enough for LayerNormalization, and widely run.
inline constexpr int64_t written_opset = 18;

class Builder;

/// A value of the graph that is being written. A default one is an input that is left out.
struct Symbol {
  explicit operator bool() const { return builder != nullptr; }

  Builder* builder = nullptr;
  uint32_t id = 0;
  DType dtype = f32;
};
using Symbols = std::vector<Symbol>;
using Attrs = std::initializer_list<AttributeProto>;

class Builder {
 public:
  /// A value that is yet to be given. With no name it gets a number.
  Symbol declare(DType dtype, const std::string& name = "");
  [[nodiscard]] const std::string& name_of(Symbol symbol) const { return names_[symbol.id]; }

  void add_node(const char* op, std::span<const Symbol> inputs, std::span<const Symbol> outputs,
                Attrs attributes = {});
  Symbol constant(const Tensor& value);
  Symbol number(Scalar value, DType dtype);
  Symbol integers(const Integers& values);

  GraphProto graph;  // the innermost one

 private:
  Names names_{""};
  std::set<std::string> taken_;
};

/// A node with one output, of the dtype of its last input if it is a Where, and else of its first.
Symbol call(const char* op, std::initializer_list<Symbol> inputs, Attrs attributes = {});
/// The same with a list of integers as the second input.
Symbol call_with_list(const char* op, Symbol x, const Integers& list, Attrs attributes = {});
Symbol with_dtype(Symbol x, DType dtype);
Symbol cast(Symbol x, DType dtype);
/// Runtimes do little arithmetic on bytes, so bools and u8 become i32.
Symbol widened(Symbol x);

/// A symbol, or a number that takes the dtype of the symbol beside it.
class Term {
 public:
  Term(Symbol symbol) : symbol_(symbol) {}
  Term(double number) : number_(number) {}
  [[nodiscard]] Symbol beside(const Term& other) const;

 private:
  Symbol symbol_;
  double number_ = 0;
};

Symbol combine(const char* op, Term a, Term b);
Symbol operator+(Term a, Term b);
Symbol operator-(Term a, Term b);
Symbol operator*(Term a, Term b);
Symbol operator/(Term a, Term b);
Symbol is_equal(Term a, Term b);
Symbol is_less(Term a, Term b);
Symbol choose(Symbol condition, Term a, Term b);

}  // namespace reel::detail::onnx
