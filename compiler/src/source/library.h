// The definitions of a header in C. Each comes in when it is first named, after those that it
// names.
//
// Text is written with the prefix `reel_`, which becomes the header's own. A name that ends in `_T`
// is a template over a dtype: `reel_softmax_T` becomes `amp_softmax_f32`. In a template, `T` is the
// type of an element, `V` a vector of those, `W` the number of its lanes, and `MASK` the result of
// comparing two vectors. Where the compiler has no vectors, a V is a T.
//
// A name is looked up in text/*.c.in, among the elementwise primitives, and in kernels/special.inc.
#pragma once

#include <reel/internal/apply.h>

#include <map>
#include <set>
#include <string>

namespace reel::detail::compiler::source {

class Library {
 public:
  explicit Library(std::string name);

  /// The text with the header's own names. It defines all that this refers to.
  std::string resolved(std::string_view text, DType dtype);
  /// Gives the name of a function, which equal ones share. `rest` is what follows the name, and has
  /// been resolved.
  std::string function(const std::string& comment, bool may_fail, const std::string& rest);
  /// Gives the name of an array with those elements, which equal ones share.
  std::string constant(DType dtype, std::string_view bytes);

  [[nodiscard]] const std::string& definitions() const { return definitions_; }

 private:
  std::string use(std::string name, DType dtype);

  std::string name_, definitions_;
  std::map<std::string, std::string, std::less<>> parts_;  // the text of each, by its name
  std::set<std::string> defined_;
  std::map<std::string, std::string> functions_;                 // names, by text
  std::map<std::pair<DType, std::string>, std::string> arrays_;  // likewise
};

/// Such as "f32". A bool is a "u8".
const char* suffix_of(DType dtype);
/// Such as "float".
const char* plain_type_of(DType dtype);
/// The type of the header's own pointers, which may alias those of any other dtype.
std::string type_of(DType dtype);
/// A constant expression with exactly that value.
std::string literal_of(DType dtype, const void* element);
std::string literal_of(double number, DType dtype = f64);

/// The text that defines `reel_NAME_T` for numbers, or `reel_vNAME_T` for vectors of floats.
std::string definition_of(Prim prim, DType dtype, bool is_on_vectors);

}  // namespace reel::detail::compiler::source
