// A hash for keys that are equal exactly when their bytes are.
#pragma once

#include <string_view>
#include <type_traits>
#include <vector>

namespace reel::detail {

struct BytesHash {
  template <class T>
    requires std::has_unique_object_representations_v<T>
  size_t operator()(const T& key) const {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(&key), sizeof key});
  }
  template <class T>
    requires std::has_unique_object_representations_v<T>
  size_t operator()(const std::vector<T>& key) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(T)});
  }
};

}  // namespace reel::detail
