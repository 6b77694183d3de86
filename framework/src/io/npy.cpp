// .npy: a magic string, a version, the header's length, the header as a Python dict, the elements.
#include <reel/internal/checks.h>
#include <reel/shaping.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "io/formats.h"
#include "io/replacement.h"

namespace reel {
namespace detail {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t longest_npy_header = size_t{1} << 20;

class Header {
 public:
  Header(const Source& source, std::string text) : source_(source), text_(std::move(text)) {
    std::erase_if(text_, [](char c) { return c == ' ' || c == '\n' || c == '\t'; });
    std::ranges::replace(text_, '"', '\'');
  }

  [[nodiscard]] StoredType stored() const {
    const std::string_view rest = after("descr");
    if (rest.starts_with('['))
      source_.refuse("holds a structured array; save each field by itself");
    const std::string_view name = between(rest, '\'', '\'');
    if (name.find('O') != std::string_view::npos) {
      source_.refuse("holds an object array of pickled Python values; save an array of numbers");
    }
    for (const std::string_view known :
         {"b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"}) {
      if (name.size() == 3 && name.ends_with(known) && name.find_first_of("<>|=") == 0) {
        return {known[0], static_cast<size_t>(known[1] - '0'), name[0] == '>'};
      }
    }
    source_.refuse("has dtype ", name, "; only bools, integers and floats of up to 64 bits load");
  }

  [[nodiscard]] bool column_major() const {
    const std::string_view rest = after("fortran_order");
    if (!rest.starts_with("True") && !rest.starts_with("False")) refuse();
    return rest.starts_with("True");
  }

  [[nodiscard]] std::vector<int64_t> sizes() const {
    std::vector<int64_t> all;
    for (std::string_view rest = between(after("shape"), '(', ')'); !rest.empty();) {
      const auto [end, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), all.emplace_back());
      rest.remove_prefix(static_cast<size_t>(end - rest.data()));
      if (rest.starts_with('L')) rest.remove_prefix(1);  // a long of Python 2
      if (error != std::errc() || !(rest.empty() || rest.starts_with(','))) refuse();
      if (!rest.empty()) rest.remove_prefix(1);
    }
    if (all.size() > max_rank) source_.refuse("has rank ", all.size(), "; the limit is ", max_rank);
    return all;
  }

 private:
  [[noreturn]] void refuse() const { source_.refuse("has a damaged header"); }

  [[nodiscard]] std::string_view after(std::string_view key) const {
    const std::string label = join("'", key, "':");
    const size_t at = text_.find(label);
    if (at == std::string::npos) refuse();
    return std::string_view(text_).substr(at + label.size());
  }

  [[nodiscard]] std::string_view between(std::string_view text, char open, char close) const {
    const size_t end = text.find(close, 1);
    if (!text.starts_with(open) || end == std::string_view::npos) refuse();
    return text.substr(1, end - 1);
  }

  const Source& source_;
  std::string text_;
};

}  // namespace

std::string npy_header(const Tensor& tensor) {
  constexpr const char* names[] = {"|b1", "|u1", "<i4", "<i8", "<f4", "<f8"};
  std::string text = join("{'descr': '", names[static_cast<size_t>(tensor.dtype())],
                          "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : tensor.shape()) text += join(size, ", ");
  text += "), }";
  text.append(63 - (text.size() + 10) % 64, ' ') += '\n';  // the elements start at a multiple of 64
  const char lead[] = {1, 0, static_cast<char>(text.size() % 256),
                       static_cast<char>(text.size() / 256)};
  return join(magic, std::string_view(lead, sizeof lead), text);
}

Tensor read_npy(Source& source) {
  const std::string start = source.read_text("the header", 8);
  if (!start.starts_with(magic)) source.refuse("is not a .npy file: it lacks NumPy's magic string");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) source.refuse("has format version ", version, "; 1 to 3 load");
  const size_t digits = version == 1 ? 2 : 4;
  const uint64_t length =
      unsigned_from(source.read_text("the header", digits).data(), digits, false);
  source.require("the header", length);
  if (length > longest_npy_header)
    source.refuse("has a header of over ", longest_npy_header, " bytes");
  const Header header(source, source.read_text("the header", length));
  const StoredType stored = header.stored();
  std::vector<int64_t> sizes = header.sizes();
  if (!header.column_major()) return source.read_tensor("the data", sizes, stored);
  std::ranges::reverse(sizes);
  std::vector<int> reversed(sizes.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return contiguous(permute(source.read_tensor("the data", sizes, stored), reversed));
}

}  // namespace detail

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  detail::layout_of("save_npy", tensor);
  detail::Replacement file("save_npy", path);
  file.write(detail::npy_header(tensor));
  file.write(detail::HostBytes(tensor).view());
  file.commit();
}

Tensor load_npy(const std::filesystem::path& path) {
  detail::FileSource file("load_npy", path);
  return detail::read_npy(file);
}

}  // namespace reel
