// A routine as operations on vector registers, of which there are as many as it likes.
// translate.cpp writes it, and encode.cpp turns it into x86-64 code.
#pragma once

#include <functional>
#include <unordered_map>

#include "codegen/fused_kernel.h"
#include "core/bytes_hash.h"
#include "cpu/simd/table.h"

namespace reel::detail::compiler::machine {

enum class Code : uint8_t {
  // Values that lie in memory.
  constant,         // `number` is the bits of each lane
  first_lanes,      // so many lanes have all bits set
  alternate_lanes,  // those whose position has the bit `number` clear have them
  // At `number` bytes into an operand, plus `stride` times the loop's progress. These touch the
  // memory of `lanes` elements and no more.
  load,
  broadcast,
  store,
  load_bools,   // a byte for each lane, which gets 0 or 1
  store_bools,  // from a mask
  // Of a fold: the register `number`, which lasts from one section to the next.
  read_total,
  write_total,
  // Arithmetic, in the lowest lane if the listing is for scalars.
  add,
  sub,
  mul,
  div,
  min,  // a < b ? a : b
  sqrt,
  fma,
  round,    // `number` is a Rounding
  compare,  // `number` is a Predicate; each lane gets all bits or none
  widen,    // half `number` of the f32 lanes, to f64
  narrow,
  add_integers,
  // On bits.
  select,  // a mask, the lanes where it is set, the other lanes
  bit_and,
  bit_and_not,  // ~a & b
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // On lanes.
  every_second,  // the even lanes of a, and then the odd lanes of b
  swap_lanes,    // with those that lie `number` bytes away
  // Calls of the SIMD loop whose address is `number`, on `lanes` elements.
  call,  // on up to three inputs
  mend,  // of (y, size, limit, x...): y if size <= limit in all those lanes, or else a call on x
};

/// With the values that the instructions take.
enum Rounding : uint8_t { to_nearest = 8, downwards = 9, upwards = 10 };
enum Predicate : uint8_t { equal = 0, less = 1, less_or_equal = 2, unequal = 4, not_at_most = 6 };

/// A `stride` for a product's first operand, which moves on by a section's `row_advance`.
inline constexpr uint8_t by_rows = 3;

/// Its value goes by its position in its section. It has no padding.
struct Operation {
  Code code;
  uint8_t size;  // of a lane, in bytes
  uint8_t lanes = 0, stride = 0;
  std::array<int32_t, 5> inputs = {-1, -1, -1, -1, -1};
  int64_t number = 0;
  int64_t operand = 0;

  [[nodiscard]] bool has_effect() const {
    return code == Code::store || code == Code::store_bools || code == Code::write_total;
  }
  bool operator==(const Operation&) const = default;
};

/// Straight-line code that runs `repeats` times, and each time moves the loop on by `advance`
/// bytes.
class Section {
 public:
  /// Its value, which is that of an equal operation from before if there is one.
  int add(const Operation& operation) {
    const auto next = static_cast<int>(operations.size());
    if (!operation.has_effect()) {
      if (const auto [found, is_new] = known_.emplace(operation, next); !is_new)
        return found->second;
    }
    operations.push_back(operation);
    return next;
  }

  std::vector<Operation> operations;
  int64_t repeats = 1, advance = 0, row_advance = 0;
  bool restarts = false;  // the loop, at the first row of a product

 private:
  std::unordered_map<Operation, int, BytesHash> known_;
};

/// The bytes of a register that serves for one number.
inline constexpr int scalar_bytes = 16;
/// Registers that the totals of folds may take.
inline constexpr int most_totals = 6;

struct Listing {
  int register_bytes;  // `scalar_bytes`, 32 for AVX2, or 64 for AVX-512
  int total_count = 0;
  std::vector<Section> sections;
};

/// `vector_bytes` is 32 or 64.
Listing translate(const Routine& routine, int vector_bytes);

/// Takes a pack of a product's elements, with its place from the loop's progress on and its column.
using PackOfProduct = std::function<void(int value, int64_t element, int64_t column)>;
/// Adds the sections that compute a routine's product, and has `finish` write what follows each
/// pack.
void translate_product(const Routine& routine, Listing& listing, const PackOfProduct& finish);

/// Code that runs at any address that is a multiple of 64.
struct Encoding {
  std::vector<uint8_t> bytes;
  size_t entry;         // of a function of the operands' addresses
  int64_t spill_bytes;  // as in FusedKernel
};
Encoding encode(const Listing& listing);

}  // namespace reel::detail::compiler::machine
