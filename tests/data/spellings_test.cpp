// A table as people save it gives the values of a clean one, or a refusal that names the way out.
#include "data/tables.h"

namespace reel::test {
namespace {

using data::TableEncoder;
using data::TextTable;

/// Those cells, and then 30 that count up between `before` and `after`.
Cells among(Cells cells, const std::string& before = "", const std::string& after = "") {
  for (int k = 10; k < 40; ++k) cells.push_back(before + std::to_string(k).append(after));
  return cells;
}

double first_of(const Cells& cells, const data::TextTableOptions& options = {}) {
  return values_of(cells, options)[0].item();
}

TextTable saved_table(const std::string& bytes, const data::TextTableOptions& options = {}) {
  const Scratch folder;
  return data::read_text_table(folder.write("table.csv", bytes), options);
}

TEST(CpuSpellings, ASignMayStandInAnyUsualPlace) {
  REEL_NEEDS_UNICODE();
  for (const char* cell : {"-$1,250.50", "$-1,250.50", "$(1,250.50)", "($1,250.50)", "(1250.5)",
                           "1,250.50-", "−1 250.5 $", "1250.50- $"})
    EXPECT_EQ(first_of(among({cell}, "$", ".25")), -1250.5) << cell;
  EXPECT_EQ(first_of(among({"$ -"}, "$")), 0);
  EXPECT_EQ(first_of(among({"10,-"}, "", ",5")), 10);
  EXPECT_EQ(first_of(among({"₹1,36,170.50"}, "₹")), 136'170.5);
}

TEST(CpuSpellings, DigitsOfOtherScriptsAreNoGaps) {
  REEL_NEEDS_UNICODE();
  EXPECT_EQ(first_of(among({"－１２．５"})), -12.5);
  EXPECT_ERROR("is not a number", first_of(among({"١٢"})));
}

TEST(CpuSpellings, AColumnMayHaveOneUnit) {
  REEL_NEEDS_UNICODE();
  for (const auto& [before, after] : {std::pair("US$", ".5"),
                                      {"R$ ", ",5"},
                                      {"CHF ", ".5"},
                                      {"", ",5 EUR"},
                                      {"Rs.", ".5"},
                                      {"", ".5kg"},
                                      {"", ".5 km/h"},
                                      {"", ".5 °C"},
                                      {"", ".5 m2"}})
    EXPECT_EQ(first_of(among({}, before, after)), 10.5) << before << after;
  EXPECT_EQ(first_of(among({"1 Year"}, "", " years")), 1);
  EXPECT_ERROR("\"900 g\" has another unit than the column's, kg",
               first_of(among({"900 g"}, "", " kg")));
  EXPECT_ERROR("another unit", first_of(among({"950"}, "", "k")));
  EXPECT_ERROR("another unit", first_of(among({"€5"}, "$")));
  EXPECT_ERROR("another unit", first_of(among({"50"}, "", "%")));
  EXPECT_ERROR("no column to learn from", first_of(among({}, "INV")));

  const TableEncoder masses(column_of(among({}, "", " kg")));
  EXPECT_SAME(masses.values(column_of({"7", "8"})), tensor({{7.0}, {8.0}}));
  EXPECT_ERROR("another unit",
               TableEncoder::from_json(masses.to_json()).values(column_of({"7 lb"})));
}

TEST(CpuSpellings, EachColumnHasItsOwnDecimalMark) {
  const TextTable table({"usd", "brl"}, {{"US$1,000.50", "R$ 100,50"}, {"US$2,000", "R$ 2.000"}});
  EXPECT_SAME(TableEncoder(table).values(table), tensor({{1000.5, 100.5}, {2000.0, 2000.0}}));
}

TEST(CpuSpellings, AWordAmongNumbersIsAGapButACellWithADigitIsRefused) {
  EXPECT_ERROR("line 2, column \"x\": \"<0.5\" is not a number", first_of(among({"<0.5"})));
  const TextTable limits = column_of(among({"<0.5"}));
  EXPECT_TRUE(isnan(TableEncoder(limits, {.numeric = {"x"}}).values(limits)[0]));
  EXPECT_EQ(first_of(among({"<0.5"}), {.missing = {"<0.5"}}), -9);

  const TableEncoder encoder =
      TableEncoder::from_json(TableEncoder(column_of(among({"absent"}))).to_json());
  EXPECT_TRUE(isnan(encoder.values(column_of({"Absent"}))));
  EXPECT_ERROR("\"large\" is not a number", encoder.values(column_of({"large"})));
}

TEST(CpuSpellings, ACodeForAGapIsRefusedUntilItIsSettled) {
  for (const char* code : {"-999", "-200", "9999", "-99.9"}) {
    const Cells cells = among({code, code});
    EXPECT_ERROR(std::string("--missing ") + code, first_of(cells));
    EXPECT_EQ(first_of(cells, {.missing = {code}}), -9);
    EXPECT_EQ(first_of(cells, {.not_missing = {code}}), std::stod(code));
  }
  EXPECT_EQ(first_of(among({"-200", "-200", "-150"})), -200);
  EXPECT_EQ(first_of(among({"99", "99", "80"})), 99);

  const TableEncoder told(column_of(among({"-999"}), {.missing = {"-999"}})),
      untold(column_of(among({})));
  EXPECT_TRUE(isnan(TableEncoder::from_json(told.to_json()).values(column_of({"-999.0"}))));
  EXPECT_ERROR("--missing -999", untold.values(column_of({"-999", "11", "12"})));
}

TEST(CpuSpellings, YearsOfTwoDigitsLieTogetherOrAreRefused) {
  const Cells births{"3/14/45", "7/20/52", "1/25/68", "5/30/71"};
  EXPECT_SAME(values_of(births),
              values_of({"1945-03-14", "1952-07-20", "1968-01-25", "1971-05-30"}));
  EXPECT_LT(TableEncoder(column_of(births)).values(column_of({"3/14/30"})).item(), 0);
  const Cells early{"3/14/30", "3/14/40", "3/14/50"};
  EXPECT_ERROR("--first-year", values_of(early));
  EXPECT_SAME(values_of(early, {.first_year = 1900}),
              values_of({"1930-03-14", "1940-03-14", "1950-03-14"}));
}

TEST(CpuSpellings, TheYearMayComeFirst) {
  const Cells march{"21-03-14", "21-03-15"};
  EXPECT_ERROR("the day or the year first", values_of(march));
  EXPECT_SAME(values_of(march, {.date_order = data::DateOrder::year_first}),
              values_of({"2021-03-14", "2021-03-15"}));
  EXPECT_SAME(values_of({"98-03-14", "99-03-15"}), values_of({"1998-03-14", "1999-03-15"}));
  EXPECT_SAME(values_of({"14/03/21", "15/03/21"}), values_of({"2021-03-14", "2021-03-15"}));
}

TEST(CpuSpellings, MonthsQuartersAndTimesAreDates) {
  const Tensor wanted = values_of({"2020-01-01", "2020-04-01"});
  for (const Cells& cells : {Cells{"Jan-20", "Apr-20"},
                             {"2020-Q1", "2020Q2"},
                             {"Q1 2020", "q2 2020"},
                             {"01/2020", "04/2020"}})
    EXPECT_SAME(values_of(cells), wanted) << cells[0];
  EXPECT_SAME(values_of({"00.00.00", "06.00.00", "18.00.00"}), tensor({0.0, 0.25, 0.75}));
  EXPECT_TRUE(holds(printed(TableEncoder(column_of({"2021-01-01", "2021-12-24"}))), "season"));
}

TEST(CpuSpellings, ACategoryIsFoundInAnotherSpelling) {
  REEL_NEEDS_UNICODE();
  const TableEncoder encoder(column_of({"Évry", "02134", "Ä"}), {.min_count = 1});
  const Tensor first = encoder.values(column_of({"Évry", "Évry", "02134", "Ä"}));
  EXPECT_TRUE(all(first >= 0));
  EXPECT_SAME(encoder.values(column_of({"évry", "E\u0301VRY", "2134", "ä"})), first);
  EXPECT_EQ(TableEncoder(column_of({"01", "1"}), {.categorical = {"x"}, .min_count = 1}).width(),
            2);
  EXPECT_EQ(TextTable({"Débit"}, {}).column("DE\u0301BIT"), 0);
}

TEST(CpuSpellings, ClassesAreMergedOrRefusedWhereTheyMayBeOne) {
  REEL_NEEDS_UNICODE();
  const auto classes = [](const Cells& cells, data::EncoderOptions options = {},
                          const data::TextTableOptions& form = {}) {
    std::vector<Cells> rows;
    for (const std::string& cell : cells) rows.push_back({std::to_string(rows.size()), cell});
    options.target = "y";
    return TableEncoder(TextTable({"x", "y"}, rows, form), options).class_names();
  };
  constexpr auto classification = data::Task::classification;
  EXPECT_EQ(classes({"café", "cafe\u0301", "cafe"}), (Cells{"cafe", "café"}));
  EXPECT_ERROR("--exact-classes", classes({"Äpfel", "äpfel"}, {.task = classification}));
  EXPECT_EQ(classes({"Äpfel", "äpfel"}, {.classes = true}).size(), 2);
  EXPECT_EQ(classes({"1", "1.0", "0", "-", "0"}, {.task = classification}), (Cells{"0", "1"}));
  EXPECT_EQ(classes({"K", "Na", "NA"}), (Cells{"K", "Na"}));
  EXPECT_ERROR("--not-missing NA", classes({"EU", "NA", "SA"}));
  EXPECT_EQ(classes({"EU", "NA", "SA"}, {}, {.not_missing = {"NA"}}).size(), 3);
  EXPECT_TRUE(classes(among({"***", "#DIV/0!"}, "US$")).empty());
}

TEST(CpuSpellings, AnIdIsLeftOutAndAYearIsNot) {
  const Cells names{"id", "PassengerId", "order_id", "userid", "Unnamed: 0",
                    "No", "rownames",    "year",     "x",      "paid"};
  std::vector<Cells> rows;
  for (const std::string& cell : among({})) rows.emplace_back(names.size(), cell);
  EXPECT_EQ(TableEncoder(TextTable(names, rows)).column_names(), (Cells{"year", "x", "paid"}));
  EXPECT_EQ(TableEncoder(TextTable(names, rows), {.numeric = {"id"}}).width(), 4);
  const Scratch folder;
  EXPECT_EQ(data::read_csv(folder.write("t.csv", "Unnamed: 0,a\n7,3\n2,3\n")).feature_names,
            Cells{"a"});
}

TEST(CpuSpellings, RoundingNoiseIsConstant) {
  EXPECT_ERROR("no column to learn from", first_of({"0.3", "0.30000000000000004"}));
}

TEST(CpuSpellings, LinesThatAreNoDataAreSkipped) {
  const std::string header = "depth,shop,sales\n", rows = "1,A,\"1,000.5\"\n2,B,20\n3,A,30\n";
  const std::map<std::string, std::string> cases{
      {header + "m,,USD\n" + rows, "line 2 holds units"},
      {header + rows + ",Total,\"1,050.5\"\n", "line 5 is a total"},
      {header + rows + "\n6,,1050.5\n", "line 6 is a total"},
      {header + rows + "2,Average,350.17\n", "line 5 is a total"},
      {header + rows + ",,\nSource: the survey of 2020,,\n", "line 6 is a note"},
      {header + header + rows, "line 2 repeats the header"}};
  for (const auto& [text, reason] : cases) {
    SCOPED_TRACE(text);
    const TextTable table = saved_table(text);
    EXPECT_EQ(table.skipped_lines(), Cells{reason});
    ASSERT_EQ(table.size(), 3);
    EXPECT_EQ(table.cell(2, 2), "30");
    EXPECT_GT(saved_table(text, {.all_rows = true}).size(), 3);
  }
  EXPECT_ERROR("line 5 may be a total", saved_table("shop,sales\nA,1\nB,2\nC,3\nTotal,99\n"));
  EXPECT_EQ(saved_table("sex,count\nMale,1\nFemale,2\nTotal,3\nMale,4\nFemale,2\nTotal,6\n").size(),
            6);
  EXPECT_EQ(saved_table(header + rows + "4,average,7\n").size(), 4);
}

TEST(CpuSpellings, SpacesMaySeparateAndTheHeaderMayBeMissing) {
  EXPECT_EQ(saved_table("  depth   \"sea salt\"\n   10.5   30.0\n   11.5   31.0  \n").names(),
            (Cells{"depth", "sea salt"}));
  EXPECT_EQ(saved_table("home town\nNew York\nSan Diego\n").names().size(), 1);
  const std::string bare = "5.1,0.5,a\n5.2,1,b\n";
  EXPECT_ERROR("--no-header", saved_table(bare).column("3"));
  EXPECT_EQ(saved_table(bare, {.no_header = true}).names(), (Cells{"1", "2", "3"}));
  EXPECT_EQ(saved_table(bare, {.no_header = true}).size(), 2);
}

TEST(CpuSpellings, AnEncodingIsNamedAndNeverGuessed) {
  REEL_NEEDS_UNICODE();
  using namespace std::string_literals;
  const std::string latin = "a\n1\nd\xE9j\xE0\n", wide =
                                                      "\xFF\xFE\xE9\0\n\0"
                                                      "1\0"s;
  EXPECT_ERROR("line 3 is not valid UTF-8", saved_table(latin));
  EXPECT_ERROR("--encoding", saved_table(wide));
  EXPECT_EQ(saved_table(latin, {.encoding = "latin1"}).cell(1, 0), "déjà");
  EXPECT_EQ(saved_table(wide, {.encoding = "utf-16"}).names(), Cells{"é"});
  EXPECT_ERROR("no encoding \"klingon\"", saved_table(latin, {.encoding = "klingon"}));
}

// Its network has learned that each of these is a gap, a pooled category or a year after 2000.
TEST(CpuSpellings, AnEncoderOfVersionOneReadsAsItDid) {
  const auto column = [](const char* name, const char* kind, const char* categories) {
    return printed(
               R"({"takes_any_text": true, "treatment": "", "date_order": "month_first", "name": ")")
        .append(name)
        .append(R"(", "kind": ")")
        .append(kind)
        .append(R"(", "categories": )")
        .append(categories)
        .append("}");
  };
  const std::string stored =
      R"({"version": 1, "target": "y", "classes": ["K"], "refuses_gaps": true, "columns": [)" +
      column("n", "number", "[]") + "," + column("c", "category", R"(["évry", "01"])") + "," +
      column("d", "date", "[]") +
      R"(], "inputs": [{"source": 0, "form": "value", "fill": 0, "centre": 0, "spread": 1, "shift": 5, "scale": 2}]})";
  const TextTable table({"n", "c", "d", "y"},
                        {{"(17)", "Évry", "1/1/50", "Na"}, {"$3", "1", "1/1/70", "K"}});
  const TableEncoder first = TableEncoder::from_json(stored);
  for (const TableEncoder& encoder : {first, TableEncoder::from_json(first.to_json())}) {
    const Tensor values = encoder.values(table);
    EXPECT_SAME(where(isnan(values), -9, values), tensor({{-9, -1, 29'220}, {3, -1, 0}}, f64));
    EXPECT_SAME(encoder.inputs(values), tensor({{0.0}, {-1.0}}));
    EXPECT_EQ(encoder.rows_with_target(table), std::vector<int64_t>{1});
  }
}

}  // namespace
}  // namespace reel::test
