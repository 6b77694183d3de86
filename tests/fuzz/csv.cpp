// The CSV reader. An input's first byte holds the options, and the rest is the file.
#include <algorithm>
#include <iomanip>
#include <sstream>

#include "target.h"

namespace reel::fuzz {
namespace {

data::CsvOptions options_of(char flags) {
  data::CsvOptions options;
  if (flags & 1) options.target = "y";
  if (flags & 2) options.dtype = f64;
  if (flags & 4) options.classes = true;
  if (flags & 8) options.ignore = {flags & 16 ? "" : "note"};
  if ((flags & 24) == 16) options.features = {"B", "a"};
  if (flags & 32) options.decimal_mark = flags & 128 ? '.' : ',';
  return options;
}

/// The table as a plain file, with a first column that keeps every row from being blank.
std::string saved(const data::Table& table) {
  std::ostringstream out;
  out.precision(17);
  out << "note";
  for (int64_t k = 0; k < table.features.size(1); ++k) out << ",x" << k;
  out << (table.targets.defined() ? ",y\n" : "\n");
  for (int64_t row = 0; row < table.features.size(0); ++row) {
    out << "row";
    for (const double value : table.features[row].to_vector<double>()) out << ',' << value;
    if (!table.class_names.empty()) {
      out << ',' << std::quoted(table.class_names.at(table.targets[row].item<size_t>()), '"', '"');
    } else if (table.targets.defined()) {
      out << ',' << table.targets[row].item();
    }
    out << '\n';
  }
  return out.str();
}

/// The encoder takes more files. It reads the columns that it keeps as `read_csv` does.
void check_encoder(const data::CsvOptions& options, const std::optional<data::Table>& plain) {
  const auto encoded = unless_refused([&] {
    const data::TextTable text = data::read_text_table(
        scratch("in.csv"), {.columns = {"y"}, .decimal_mark = options.decimal_mark});
    const data::TableEncoder encoder(
        text, {.target = "y", .classes = options.classes, .ignore = options.ignore});
    const Tensor rows = tensor(text.rows_with("y")), values = encoder.values(text)[rows];
    require(encoder.inputs(values).size(1) == encoder.width(), "the inputs have their width");
    return data::Table{values, encoder.targets(text)[rows], encoder.column_names(),
                       encoder.class_names()};
  });
  if (!plain || !encoded || encoded->features.size(0) != plain->features.size(0)) return;
  const std::vector<std::string>& names = plain->feature_names;
  for (int64_t k = 0; const std::string& name : encoded->feature_names) {
    const int64_t place = std::ranges::find(names, name) - names.begin();
    require(place == std::ssize(names) ||
                equal(encoded->features(slice(), k), plain->features(slice(), place)),
            "a plain column is encoded as it is read");
    ++k;
  }
}

void run_csv(std::string_view input) {
  if (input.empty()) return;
  data::CsvOptions options = options_of(input[0]);
  const auto table =
      unless_refused([&] { return data::read_csv(written("in.csv", input.substr(1)), options); });
  if (!options.target.empty() && options.features.empty() && options.dtype == f64)
    check_encoder(options, table);
  if (!table) return;
  require(table->features.size(1) == std::ssize(table->feature_names), "each feature has a name");
  require(all(isfinite(table->features)).item<bool>(), "features are finite");

  options.ignore = {"note"};
  options.features = {};
  options.all_rows = true;
  options.decimal_mark = '.';
  const data::Table again = data::read_csv(written("again.csv", saved(*table)), options);
  require(bits_of(again.features) == bits_of(table->features) &&
              bits_of(again.targets) == bits_of(table->targets) &&
              again.class_names == table->class_names,
          "a saved table loads back the same");
}

std::vector<std::string> csv_seeds() {
  return {"@a,b\n1,2\n3.5,-4e2\n",
          "Aa,b,y\n1,2,cat\n3,4,\"a \"\"dog\"\"\"\n5,6,cat\n",
          "C\xEF\xBB\xBFTitle;;\r\n\r\na;b;Y\r\n1,5;2;3,25\r\n4;\xC2\xA0+5;6\r\n",
          "E,a,b,y\r0,1,2,10\r1,3,4,9\r",
          "Ia\tnote\ty\n1\t\"two\nlines\"\t1\n2\tNA\t0\n",
          "Qa|b|c|y\n1|2|?|u\n\"1,234\"|4|x|v\n",
          "@,price\n0,True\n1,1e-400\n",
          "aa;y\n1.010;1 234,5\n990;2\n",
          "Cday,cost,kind,y\n4 Mar 2020,$5,a,1\n13/3/20 6:00 PM,7%,a,NA\n2020-03-05,NA,a,2\n",
          "Ca,b,y\n1,True,0.5\n2.5,false,7\n",
          "Ca,b,y\nkg,$,\n1 kg,$(2.5),7-\n2 kg,US$3,8\n3 kg,-999,9\nTotal,,10\n",
          "Cday,t,y\n21-03-01,18.00.00,\xC3\x89\nJan-20,2020Q1,E\xCC\x81\n",
          "Ya,,y\n1,z,A\n2,z,a\n"};
}

}  // namespace

const Target csv{run_csv, csv_seeds};

}  // namespace reel::fuzz
