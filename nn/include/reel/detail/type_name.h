// The name of a type, for programs that are built without RTTI too.
#pragma once

#include <string_view>

namespace reel::detail {

/// The name of T with its namespaces, cut from the compiler's "... [with T = name]".
template <class T>
constexpr auto type_name() {
#ifdef __GNUC__
  const std::string_view signature = __PRETTY_FUNCTION__;
  const size_t start = signature.find("T = ") + 4;
  return signature.substr(start, signature.size() - 1 - start);
#else  // "... type_name<class name>(void)"
  const std::string_view signature = __FUNCSIG__;
  const size_t start = signature.find(' ', signature.find("type_name<")) + 1;
  return signature.substr(start, signature.rfind('>') - start);
#endif
}

}  // namespace reel::detail
