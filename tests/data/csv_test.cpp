#include <cfloat>
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

data::Table read(const std::string& text, const data::CsvOptions& options = {.target = "kind"}) {
  const Scratch folder;
  return data::read_csv(folder.write("table.csv", text), options);
}

TEST(Csv, ReadsAFileAsPeopleSaveIt) {
  const char* const spellings[] = {
      "a,b,kind\n1.5,-2,oak\n3,4e2,elm\n",
      "a;b;kind\n1,5;-2;oak\n3;400,0;elm",
      "a\tb\tkind\r1.5\t-2\toak\r3\t+400\telm\r",
      "\xEF\xBB\xBF\"a\",\"b\",\"KIND\"\r\n\"1,5\",\"-2\",\"oak\"\r\n\"3\",\"400\",\"elm\"\r\n",
      "\n\n a , b , Kind \n\n 1.5 , -2 , oak \n,,\n3,400, \"elm\" \n  \n",
      "Trees, by kind\nkind\n\na,b,kind\n1.5,-2,oak\n3,400,elm\n",
      "Trees;;\nSaved:;today;\n;;\na;b;kind\n1.5;-2;oak\n3;400;elm\n",
      "sep=;\na;b;kind;\n1.5;-2;oak;\n3;400;elm;\n",
      ",a,kind,b\n0,1.5,oak,-2\n1,3,elm,400\n",
      ",,\n,a,,b,kind\n,1.5,,-2,oak\n,3,,400,elm\n"};
  for (const char* text : spellings) {
    SCOPED_TRACE(text);
    const data::Table table = read(text);
    EXPECT_SAME(table.features, tensor({{1.5F, -2.0F}, {3.0F, 400.0F}}));
    EXPECT_SAME(table.targets, tensor({int64_t{1}, int64_t{0}}));
    EXPECT_EQ(table.feature_names, (std::vector<std::string>{"a", "b"}));
    EXPECT_EQ(table.class_names, (std::vector<std::string>{"elm", "oak"}));
  }
}

TEST(Csv, TakesNoSeparatorFromTheLinesOfAQuotedCell) {
  const data::Table table = read("a,note,kind\n1,\"to do:\nx;1\ny;2\nz;3\nw;4\",oak\n2,,elm\n",
                                 {.target = "kind", .ignore = {"note"}});
  EXPECT_SAME(table.features, tensor({{1.0F}, {2.0F}}));
}

TEST(Csv, ChoosesColumnsByName) {
  const std::string text = "id,\"x, \"\"cm\"\"\",y,kind\n\"a\nb\",0.1,2,10\nc,0.2,4,9\n";
  const data::Table table = read(text, {.target = "kind", .ignore = {"ID"}, .dtype = f64});
  EXPECT_EQ(table.feature_names[0], "x, \"cm\"");
  EXPECT_SAME(table.targets, tensor({10.0, 9.0}));
  EXPECT_SAME(table.features[0], tensor({0.1, 2.0}));
  const data::Table labelled = read(text, {.target = "kind", .features = {"Y"}, .classes = true});
  EXPECT_EQ(labelled.class_names, (std::vector<std::string>{"9", "10"}));
  EXPECT_SAME(labelled.features, tensor({{2.0F}, {4.0F}}));
  EXPECT_FALSE(read("a\n1\n2\n", {}).targets.defined());
}

TEST(Csv, NamesTheLineAndTheColumnOfWhatItCannotRead) {
  REEL_NEEDS_UNICODE();
  EXPECT_ERROR("table.csv line 4, column \"a\": \"NA\" is a missing value",
               read("a,kind\n1,x\n\nNA,y\n"));
  EXPECT_ERROR("line 3, column \"kind\": \"\" is a missing value", read("a,kind\n1,x\n2\n3,y\n"));
  EXPECT_ERROR("line 4, column \"a\": \"2 kg\" is not a number",
               read("a,kind\n1,\"x\ny\"\n2 kg,y\n"));
  EXPECT_ERROR("line 3, column \"kind\": \"six\" is not a number",
               read("a,kind\n1,5\n2,six\n3,7\n"));
  EXPECT_ERROR("\"1e50\" is too large for f32", read("a,kind\n1e50,x\n"));
  EXPECT_ERROR("line 3 has 3 cells and the header 2", read("a,kind\n1,x\n2,5,y\n3,z\n"));
  EXPECT_ERROR("line 3: a quote is never closed", read("a,kind\n1,x\n2,\"y\n3,z\n"));
  EXPECT_ERROR("has no column \"kind\"; its columns are \"a\", \"b\"", read("a,b\n1,2\n"));
  EXPECT_ERROR("has a header and no rows", read("a,kind\n"));
  EXPECT_ERROR("holds no table", read(""));
  EXPECT_ERROR("UTF-8", read(std::string("\xFF\xFE"
                                         "a\0,\0",
                                         6)));
}

TEST(Csv, DoesNotGuessWhereAFileIsAmbiguous) {
  EXPECT_ERROR("thousands separator", read("a,kind\n\"1,234\",x\n"));
  EXPECT_ERROR("may be one class or two", read("a,kind\n1,oak\n2,Oak\n"));
  EXPECT_ERROR("both marks", read("a;kind\n1.234;x\n2,5;y\n"));
  EXPECT_ERROR("starts with numbers", read("5.1,3.5\n4.9,3.0\n", {}));
  EXPECT_ERROR("2 columns named \"kind\"", read("Kind,a,KIND\n1,2,3\n"));
  EXPECT_ERROR("column 1 has a value and no name", read(",a,kind\n17,2,x\n"));
}

Tensor features_of(const std::string& text, const data::CsvOptions& options = {}) {
  return read(text, options).features;
}

TEST(Csv, FindsAHeaderThatHasFewNames) {
  const Tensor prices = tensor({{1.5F}, {2.0F}});
  for (const char* text : {",price\n0,1.5\n1,2\n", "\"\",\"price\"\n\"1\",1.5\n\"2\",2\n",
                           ";price\n0;1,5\n1;2\n", "Prices\n\n,price\n0,1.5\n1,2\n",
                           ",,,price\n0,,,1.5\n1,,,2\n", ",Title\n,price\n0,1.5\n1,2"}) {
    SCOPED_TRACE(text);
    EXPECT_SAME(features_of(text), prices);
    EXPECT_SAME(features_of(text, {.features = {"price"}}), prices);
    EXPECT_SAME(read(text, {.target = "price"}).targets, flatten(prices));
  }
  EXPECT_SAME(features_of(",price\nann,1.5\nbob,2\n", {.ignore = {""}}), prices);
  EXPECT_SAME(features_of(",n\n0,1\n1,5\n"), tensor({{1.0F}, {5.0F}}));
  EXPECT_SAME(features_of(",a,,b\n0,1,,2\n1,3,,4\n"), tensor({{1.0F, 2.0F}, {3.0F, 4.0F}}));
  EXPECT_SAME(read(",kind\n0,oak\n1,elm\n").targets, tensor({int64_t{1}, int64_t{0}}));
  EXPECT_ERROR("line 2, column \"price\": \"\" is a missing",
               features_of(",price\n0,\n1,2\n2,3\n"));
}

TEST(Csv, TakesNoRowOfDataForTheHeader) {
  for (const char* text :
       {"2.5,1\n3.5,0\n1.5,1\n", "0,0\n0.1,0.01\n", "0,1,1\n1,0,1\n", "0,1\n1,0\n1,1\n",
        "-1\n4\n5\n", "2.5,True\n3.5,False\n", "TRUE,FALSE\nFALSE,TRUE\n", "nan,1\n2,3\n",
        "2.5,\n3.5,1\n4.5,0\n", "0;2,5\n1;3,5\n", "Title\n0,2,1\n1,3,4\n"}) {
    SCOPED_TRACE(text);
    EXPECT_ERROR("starts with numbers", features_of(text));
  }
  EXPECT_ERROR("starts with numbers", read("2.5,1\n3.5,0\n", {.target = "1"}));
  EXPECT_ERROR("starts with numbers", read("1.5,2.5,oak\n3,4,elm\n5,6,oak\n", {.target = "oak"}));
  EXPECT_ERROR("has no column \"a\"", read("x,y\n1,b\n2,a\n3,a\n4,b\n", {.target = "a"}));
  EXPECT_ERROR("starts with numbers", read("5,6,oak\n7,8,elm\na,b,kind\n9,9,oak\n"));
}

TEST(Csv, RefusesAHeaderThatIsShorterThanItsRows) {
  EXPECT_ERROR("line 2 has 3 cells and the header 2", features_of("a,b\n0,1,2\n1,5,9\n2,8,9\n"));
  EXPECT_ERROR("line 2 has 3 cells and the header 2", features_of("a,b\n\"1\",4,2\n\"2\",5,9\n"));
  EXPECT_ERROR("line 2 has 4 cells and the header 2", features_of("a,b\n0,1,2,3\n1,5,9,9\n"));
  EXPECT_ERROR("line 2 has 2 cells and the header 1", features_of("a\n0,1\n1,5\n2,8\n"));
  EXPECT_ERROR("line 2 has 2 cells and the header 1", features_of("a\n0,5\n1,5\n2,8\n"));
}

TEST(Csv, TakesNumbersAsNamesWhereTheyCannotBeData) {
  const Tensor row = tensor({{5.0F, 6.0F}});
  for (const char* text : {"0,1\n5,6\n", ",0,1\n0,5,6\n", "a,2024\n5,6\n", "False,True\n5,6\n",
                           "Na,K\n5,6\n", "Title\n0,1\n5,6\n"}) {
    SCOPED_TRACE(text);
    EXPECT_SAME(features_of(text), row);
  }
  EXPECT_SAME(features_of("0,1,3\n5,6,7\n", {.target = "3"}), row);
  EXPECT_SAME(features_of("2023,2024,kind\n5,6,oak\n", {.target = "kind"}), row);
  EXPECT_SAME(features_of("2023,2024\n5,6\n", {.features = {"2023", "2024"}}), row);
  EXPECT_SAME(features_of("Sales,net\n2023,2024\n5,6\n", {.header_line = 2}), row);
  EXPECT_ERROR("no column names in line 2", features_of("a\n\n1\n", {.header_line = 2}));
  EXPECT_ERROR("header_line counts from 1", features_of("a\n1\n", {.header_line = -1}));
}

TEST(Csv, RoundsNumbersAtTheEndsOfTheRange) {
  const Tensor tiny = features_of("a,b,c\n1e-400,-1e-5000,5e-324\n", {.dtype = f64});
  EXPECT_EQ(tiny.to_vector<double>(), (std::vector{0.0, 0.0, DBL_TRUE_MIN}));
  EXPECT_TRUE(std::signbit(tiny(0, 1).item()));
  EXPECT_SAME(read("a,kind\n1,1e-400\n2,1e-500\n").targets, zeros({2}));
  EXPECT_SAME(features_of("a;b\n3,4028235e+38;-3,40282347E38\n"), tensor({{FLT_MAX, -FLT_MAX}}));
  EXPECT_ERROR("is too large for f32", features_of("a\n3.4028236e38\n"));
  EXPECT_ERROR("is too large for f64", features_of("a\n-1e400\n", {.dtype = f64}));
}

TEST(Csv, ReadsTrueAndFalseAsOneAndZeroInFeatures) {
  const data::Table table = read("a,b,kind\nTrue,false,True\nFALSE,1,False\n");
  EXPECT_SAME(table.features, tensor({{1.0F, 0.0F}, {0.0F, 1.0F}}));
  EXPECT_EQ(table.class_names, (std::vector<std::string>{"False", "True"}));
  EXPECT_ERROR("line 3, column \"a\": \"TRUE\" is not a number", features_of("a\n2.5\nTRUE\n"));
}

TEST(Csv, RefusesAMarkThatMaySetOffThousands) {
  for (const char* text : {"a;n\n990;1\n1.010;2\n", "a;n\n1.234;1\n2.345;2\n", "a\n990\n1.010\n",
                           "a;n\n990;1\n1,010;2\n", "a\tn\n990\t1\n1.234\t2\n",
                           "a,n\n\"1,234.5\",1\n", "a;n\n1.234.567;1\n", "a;n\n1 234;1\n"}) {
    SCOPED_TRACE(text);
    EXPECT_ERROR("thousands separator", features_of(text));
    EXPECT_ERROR("thousands separator", read(text, {.target = "a"}));
  }
}

TEST(Csv, SettlesTheDecimalMarkByAnyNumberOrByAnOption) {
  const data::CsvOptions only_a{.features = {"a"}};
  for (const char* text :
       {"a;b\n1.125;0.125\n", "a;b\n1,125;2\n", "a,b\n1.125,990\n", "a\n1.125\n"})
    EXPECT_SAME(features_of(text, only_a), tensor({{1.125F}})) << text;
  EXPECT_SAME(features_of("a;b\n1.125;2\n", {.decimal_mark = '.'}), tensor({{1.125F, 2.0F}}));
  EXPECT_SAME(features_of("a;b;c\n1.010;-1.234.567,5;1 234\n", {.decimal_mark = ','}),
              tensor({{1010.0F, -1234567.5F, 1234.0F}}));
  EXPECT_SAME(features_of("a,b\n\"1,234.5\",1'000\n", {.decimal_mark = '.'}),
              tensor({{1234.5F, 1000.0F}}));
  EXPECT_ERROR("\"1.5\" is not a number", features_of("a;b\n1.5;2\n", {.decimal_mark = ','}));
  EXPECT_ERROR("decimal_mark must be", features_of("a\n1\n", {.decimal_mark = ';'}));
}

TEST(Csv, TakesNoAmountsForClasses) {
  REEL_NEEDS_UNICODE();
  EXPECT_ERROR("currency or percent sign", read("a,kind\n1,$990\n2,\"$1,010\"\n"));
  EXPECT_ERROR("currency or percent sign", read("a;kind\n1;2,5 %\n2;3 %\n"));
  EXPECT_ERROR("plain minus", read("a,kind\n1,−2\n2,−3\n3,4\n"));
  EXPECT_EQ(read("a,kind\n1,5%\n2,9%\n3,5%\n4,9%\n").class_names.size(), 2);
}

TEST(Csv, KeepsEmptyRowsOnlyIfAsked) {
  const std::string text = "a,b\n,\n1,2\n\n\"\",\n3,4\n,\n";
  EXPECT_EQ(features_of(text).size(0), 2);
  const Tensor kept = features_of(text, {.keep_empty_rows = true});
  EXPECT_SAME(where(isnan(kept), -1, kept), tensor({{-1, -1}, {1, 2}, {-1, -1}, {3, 4}}, f32));
  EXPECT_ERROR("line 2, column \"b\"", read(text, {.target = "b", .keep_empty_rows = true}));
}

TEST(CsvDigits, AColumnThatF32WouldFlattenIsRefused) {
  const Scratch folder;
  const auto stamps = folder.write("a.csv", "time,b\n1700000001,5\n1700000002,6\n1700000030,7\n");
  EXPECT_ERROR("column \"time\" spans 29", data::read_csv(stamps));
  EXPECT_ERROR("{.dtype = f64}", data::read_csv(stamps, {.target = "time"}));
  EXPECT_EQ(data::read_csv(stamps, {.dtype = f64}).features(1, 0).item(), 1'700'000'002);
  const auto prices = folder.write("b.csv", "price,same\n123456789,1700000001\n5,1700000001\n");
  EXPECT_EQ(data::read_csv(prices).features.shape(), Shape({2, 2}));
}

TEST(CsvText, ControlCharactersOfAFileDoNotReachTheTerminal) {
  const data::TextTable table({"a\x1b]0;title\x07", "y"}, {{"1", "p"}, {"2", "q"}, {"3", "p"}});
  EXPECT_ERROR("a\\x1b]0;title\\x07", table.column("b"));
  EXPECT_TRUE(holds(printed(data::TableEncoder(table, {.target = "y"})), "a ]0;title "));
}

TEST(Csv, AClassInFullWidthLettersIsNoSilentNewClass) {
  REEL_NEEDS_UNICODE();
  EXPECT_ERROR("may be one class or two", read("a,kind\n1,oak\n2,ｏａｋ\n"));
}

#ifndef REEL_HAS_UNICODE
TEST(Csv, ABuildWithNoUnicodeTakesAsciiAlone) {
  EXPECT_EQ(read("\xEF\xBB\xBF"
                 "a,kind\n1,oak\n2,elm\n")
                .targets.numel(),
            2);
  EXPECT_ERROR("built with REEL_UNICODE=ON", read("a,kind\n1,caf\xC3\xA9\n2,elm\n"));
}
#endif

}  // namespace
}  // namespace reel::test
