#include "data/tables.h"

namespace reel::test {
namespace {

using data::ColumnKind;
using data::TableEncoder;
using data::TextTable;

TEST(CpuTables, ReadAmountsAndAnswers) {
  REEL_NEEDS_UNICODE();
  EXPECT_CLOSE(values_of({"$1,200.50", "−3", "NA", "#DIV/0!", "-"}),
               tensor({1200.5, -3.0, -9.0, -9.0, -9.0}));
  EXPECT_CLOSE(values_of({"1.200,5 €", "2.000"}), tensor({1200.5, 2000.0}));
  EXPECT_CLOSE(values_of({"12%", "7,5 %", "0"}), tensor({0.12, 0.075, 0.0}));
  EXPECT_SAME(values_of({"Yes", "no", "TRUE", "0", ""}), tensor({1.0, 0.0, 1.0, 0.0, -9.0}));
  EXPECT_ERROR("thousands separator", values_of({"1,200", "990"}));
  EXPECT_SAME(values_of({"1,200", "990"}, {.decimal_mark = '.'}), tensor({1200.0, 990.0}));
  EXPECT_ERROR("both marks", values_of({"1,5", "2.5"}));
}

TEST(CpuTables, ReadDatesInAnyClearForm) {
  constexpr double day = 18325;  // 4 March 2020
  EXPECT_SAME(values_of({"2020-03-04", "2020/3/4 06:00", "2020-03-04T18:00:00.5+01:00",
                         "4 Mar 2020", "March 4, 2020 6:00 PM", "04-MAR-20", "2020-03"}),
              tensor({day, day + 0.25, day + 0.75, day, day + 0.75, day, day - 3}));
  EXPECT_SAME(values_of({"04.03.2020", "14.03.2020"}), tensor({day, day + 10}));
  EXPECT_SAME(values_of({"3/4/20", "3/14/20"}), tensor({day, day + 10}));
  EXPECT_ERROR("day or the month first", values_of({"3/4/20", "3/5/20"}));
  EXPECT_SAME(values_of({"3/4/20", "3/5/20"}, {.date_order = data::DateOrder::month_first}),
              tensor({day, day + 1}));
  EXPECT_ERROR("write the dates alike", values_of({"14/3/20", "3/14/20"}));
  const TableEncoder day_first(column_of({"14/3/20", "15/3/20"}));
  EXPECT_EQ(day_first.values(column_of({"4/3/20"})).item(), day);
}

TEST(CpuTables, PoolRareAndUnseenCategories) {
  const TableEncoder encoder(
      column_of({"red", "RED", "Red", "red", "blue", "blue", "blue", "pink", "NA"}));
  EXPECT_SAME(encoder.inputs(encoder.values(column_of({"Blue", "red", "pink", "green"}))),
              tensor({{0, 1, 0}, {1, 0, 0}, {0, 0, 1}, {0, 0, 1}}, f64));
}

TEST(CpuTables, LearnFromTheTrainingRowsAlone) {
  const TextTable table({"size", "colour", "y"}, {{"1", "red", "a"},
                                                  {"3", "blue", "b"},
                                                  {"", "red", "a"},
                                                  {"100", "green", "c"},
                                                  {"5", "red"}});
  const TableEncoder encoder(table, {.target = "Y", .training_rows = {0, 1, 2}, .min_count = 1});
  const Tensor inputs = encoder.inputs(encoder.values(table));
  EXPECT_NEAR(mean(inputs(slice(0, 3), 0)).item(), 0, 1e-15);
  EXPECT_SAME(inputs(2, slice(1)), tensor({1, 1, 0}, f64));  // missing, and red
  EXPECT_SAME(inputs(3, slice(1)), zeros({3}, f64));
  EXPECT_SAME(encoder.targets(table), tensor({0, 1, 0, 2, -1}, i64));
  const TableEncoder again = TableEncoder::from_json(encoder.to_json());
  EXPECT_SAME(again.inputs(again.values(table)), inputs);
  EXPECT_EQ(printed(again), printed(encoder));
  EXPECT_ERROR("no encoder", TableEncoder::from_json("{}"));
}

TEST(CpuTables, KeepTheBulkApartUnderHeavyTails) {
  Cells cells{"1e30"};
  for (int k = 1; k < 100; ++k) cells.push_back(std::to_string(k));
  const TextTable table = column_of(cells);
  EXPECT_GT(stddev(TableEncoder(table).inputs(TableEncoder(table).values(table))[slice(1)]).item(),
            0.1);
}

TEST(CpuTables, TellASlipFromACategoryAndFromAName) {
  Cells numbers{"twelve"}, counts, names;
  for (int k = 0; k < 40; ++k) {
    numbers.push_back(std::to_string(k * k));
    counts.push_back(k % 8 == 0 ? "3+" : std::to_string(k % 3));
    names.push_back("name " + std::to_string(k));
  }
  EXPECT_TRUE(holds(TableEncoder(column_of(numbers)).report()[0].stray,
                    "line 2, column \"x\": \"twelve\""));
  EXPECT_EQ(TableEncoder(column_of(counts)).report()[0].kind, ColumnKind::category);
  EXPECT_ERROR("no column to learn from", TableEncoder(column_of(names)));
  EXPECT_EQ(TableEncoder(column_of(names), {.categorical = {"x"}, .min_count = 1}).width(), 40);
}

TEST(CpuTables, ReadCsvNamesEachOffendingColumnAtOnce) {
  const Scratch scratch;
  const auto path = scratch.write("t.csv", "a,b,c,d,y\nred,1,True,1,5\n2,NA,7,2,6\n3,3,1,3,x\n");
  for (const char* words :
       {"\"red\" is not a number", "\"NA\" is a missing", "\"True\" is not", "\"x\" is not"})
    EXPECT_ERROR(words, data::read_csv(path, {.target = "y"}));
}

}  // namespace
}  // namespace reel::test
