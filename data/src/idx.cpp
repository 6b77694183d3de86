// IDX: two zero bytes, a type code, the rank, each size as 32 bits, then the elements; big-endian.
#include <reel/data/idx.h>

#include <map>
#include <memory>

#include "gzip.h"

namespace reel::data {
using namespace detail;

Tensor read_idx(const std::filesystem::path& path) {
  const std::map<char, StoredType> types{{0x08, {'u', 1, true}}, {0x09, {'i', 1, true}},
                                         {0x0B, {'i', 2, true}}, {0x0C, {'i', 4, true}},
                                         {0x0D, {'f', 4, true}}, {0x0E, {'f', 8, true}}};
  const std::unique_ptr<Source> source = plain_or_gzip(path);
  Source& file = *source;
  const std::string magic = file.read_text("the header", 4);
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2])) {
    file.refuse("is not an IDX file: it does not start with two zero bytes and a type code");
  }
  const int rank = static_cast<unsigned char>(magic[3]);
  if (rank > max_rank) file.refuse("has rank ", rank, "; the limit is ", max_rank);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(
        static_cast<int64_t>(unsigned_from(file.read_text("the header", 4).data(), 4, true)));
  }
  Tensor result = file.read_tensor("the data", shape, types.at(magic[2]));
  if (char more = 0; file.read(&more, 1) != 0)
    file.refuse("has more data than its header announces");
  return result;
}

}  // namespace reel::data
