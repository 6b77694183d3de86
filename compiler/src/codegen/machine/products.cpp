// Writes a small product into a listing, with each step of its sums spelled out.
//
// The columns go panel by panel, and a loop takes a tile of a few rows at a time. One row whose
// matrix lies the other way round goes by inner products.
#include <algorithm>

#include "codegen/machine/pack.h"

namespace reel::detail::compiler::machine {
namespace {

class ProductWriter {
 public:
  ProductWriter(const Routine& routine, Listing& listing, const PackOfProduct& finish)
      : p_(*routine.product),
        listing_(listing),
        finish_(finish),
        a_(std::ssize(routine.operands) - 2),
        size_(static_cast<uint8_t>(size_of(routine.operands.back().view.dtype))),
        lanes_(listing.register_bytes / size_) {}

  void by_tiles() {
    const bool has_32_registers = listing_.register_bytes == 64;
    const int64_t packs = ceil_div(p_.n, lanes_),
                  widest = p_.m == 1          ? 8
                           : has_32_registers ? 4
                                              : 2,
                  width = ceil_div(packs, ceil_div(packs, widest));
    for (int64_t first = 0; first < packs; first += width) {
      const int64_t across = std::min(width, packs - first);
      // A tile needs eight sums to keep two multipliers busy. More make its code longer.
      const int64_t most_rows = std::min({(has_32_registers ? 16 : 12) / across, int64_t{8}, p_.m});
      int64_t rows = most_rows;
      while (p_.m % rows != 0 && (rows - 1) * across >= 8) --rows;
      if (p_.m % rows != 0) rows = most_rows;
      start_section(p_.m / rows, rows).restarts = true;
      write_tile(rows, first * lanes_, across);
      if (p_.m % rows == 0) continue;
      start_section(1, p_.m % rows);
      write_tile(p_.m % rows, first * lanes_, across);
    }
  }

  void by_inner_products() {
    start_section(1, 0);
    for (int64_t column = 0; column < p_.n; column += lanes_) {
      const int totals = totals_from(column, 1);
      writing.lanes = lanes_from(column, p_.n);
      finish_(totals, column, column);
    }
  }

 private:
  Section& start_section(int64_t repeats, int64_t rows) {
    Section& section = listing_.sections.emplace_back();
    section.repeats = repeats;
    section.advance = rows * p_.n * size_;
    section.row_advance = rows * p_.a_row * size_;
    writing = {&section, static_cast<uint8_t>(lanes_)};
    return section;
  }

  [[nodiscard]] uint8_t lanes_from(int64_t first, int64_t end) const {
    return static_cast<uint8_t>(std::min(lanes_, end - first));
  }
  [[nodiscard]] int read(Code code, int64_t operand, int64_t element, uint8_t lanes,
                         uint8_t stride = 0) const {
    return writing.section->add({.code = code,
                                 .size = size_,
                                 .lanes = lanes,
                                 .stride = stride,
                                 .number = element * size_,
                                 .operand = operand});
  }
  [[nodiscard]] int zero() const { return write(Code::constant, size_, {}, 0); }

  void write_tile(int64_t rows, int64_t column, int64_t packs) const {
    // A small tile has several sums for each element, which take the steps in turn.
    const int64_t count = rows * packs, parts = std::clamp<int64_t>(8 / count, 1, p_.k);
    std::vector<int> sums(static_cast<size_t>(parts * count), zero()),
        across(static_cast<size_t>(packs));
    for (int64_t step = 0; step < p_.k; ++step) {
      for (int64_t v = 0, j = column; v < packs; ++v, j += lanes_)
        across[v] = read(Code::load, a_ + 1, step * p_.b_step + j, lanes_from(j, p_.n));
      for (int64_t r = 0, at = step % parts * count; r < rows; ++r) {
        const int down = read(Code::broadcast, a_, r * p_.a_row + step * p_.a_step, 1, by_rows);
        for (int64_t v = 0; v < packs; ++v, ++at)
          sums[at] = write(Code::fma, size_, {down, across[v], sums[at]});
      }
    }
    for (int64_t at = (parts - 1) * count - 1; at >= 0; --at)
      sums[at] = write(Code::add, size_, {sums[at], sums[at + count]});
    for (int64_t at = 0; at < count; ++at) {
      const int64_t j = column + at % packs * lanes_;
      writing.lanes = lanes_from(j, p_.n);
      finish_(sums[at], at / packs * p_.n + j, j);
    }
  }

  /// A pack of steps, with zeros past the last.
  [[nodiscard]] int steps_from(int64_t operand, int64_t start, int64_t step) const {
    const uint8_t lanes = lanes_from(step, p_.k);
    const int pack = read(Code::load, operand, start + step, lanes);
    return lanes == lanes_
               ? pack
               : write(Code::bit_and, size_, {pack, write(Code::first_lanes, size_, {}, lanes)});
  }

  /// The inner products of every `apart`th column from that one on. Each lies in `apart`
  /// neighbouring lanes, which are still to be added up.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the lanes
  [[nodiscard]] int totals_from(int64_t column, int64_t apart) const {
    if (apart == lanes_) {
      int sum = zero();
      for (int64_t step = 0; step < p_.k; step += lanes_)
        sum = write(Code::fma, size_,
                    {steps_from(a_, 0, step), steps_from(a_ + 1, column * p_.b_column, step), sum});
      return sum;
    }
    int kept = totals_from(column, 2 * apart), moved = kept;
    if (column + apart < p_.n) {
      const int other = totals_from(column + apart, 2 * apart),
                mask = write(Code::alternate_lanes, size_, {}, apart);
      moved = write(Code::select, size_, {mask, other, kept});
      kept = write(Code::select, size_, {mask, kept, other});
    }
    return write(Code::add, size_, {kept, write(Code::swap_lanes, size_, {moved}, apart * size_)});
  }

  const Routine::Product& p_;
  Listing& listing_;
  const PackOfProduct& finish_;
  int64_t a_;  // the operand, which B follows
  uint8_t size_;
  int64_t lanes_;
};

}  // namespace

void translate_product(const Routine& routine, Listing& listing, const PackOfProduct& finish) {
  ProductWriter writer(routine, listing, finish);
  routine.product->is_by_inner_products() ? writer.by_inner_products() : writer.by_tiles();
}

}  // namespace reel::detail::compiler::machine
