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
    EXPECT_SAME(table.targets, tensor({1L, 0L}));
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

}  // namespace
}  // namespace reel::test
