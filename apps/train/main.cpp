// reel-train: trains a network on images or a table, judges it, applies it, and exports it.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iostream>

#include <reel/internal/transaction.h>
#include "settings.h"

namespace train {
namespace {

/// Throws if anything that was printed has not arrived, as on a full disk.
void flush_standard_output() {
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: ", std::strerror(errno));
  if (std::ferror(stdout) != 0) fail("cannot write to standard output, so some of it is lost");
}

int run_command(int argc, char** argv) {
  Settings settings;
  Recipe& recipe = settings.recipe;
  int threads = reel::num_threads();
  const auto one_of = [](std::vector<std::string> names) {
    return CLI::IsMember(std::move(names), CLI::ignore_case);
  };
  const CLI::Range count(int64_t{1}, int64_t{1'000'000'000});

  CLI::App app("Trains a network on images or a table.");
  app.set_version_flag("--version", "reel-train " REEL_VERSION_STRING);
  app.option_defaults()->always_capture_default();
  app.add_option("--data", recipe.data,
                 "A CSV file, a folder with a folder of images for each class, a folder of IDX "
                 "files, a .npz, fashion-mnist or generated");
  app.add_option("--target", recipe.target, "The column, or the array of a .npz, to predict");
  app.add_option("--ignore", recipe.ignore, "Columns to leave out")->default_str("");
  app.add_option("--categorical", recipe.categorical, "Columns to take as categories")
      ->default_str("");
  app.add_option("--numeric", recipe.numeric,
                 "Columns to take as plain numbers, with any text as missing")
      ->default_str("");
  app.add_option("--log", recipe.log, "Columns of numbers to take a logarithm of")->default_str("");
  app.add_option("--min-count", recipe.min_count, "A category of fewer training rows is pooled")
      ->check(count);
  app.add_option("--task", recipe.task,
                 "By default, text, 0 and 1, and arrays of a few integers are classes")
      ->transform(one_of({"auto", "classification", "regression"}));
  app.add_flag("--exact-classes", recipe.exact_classes,
               "Each spelling of a table's target is a class of its own");
  app.add_option("--image-size", recipe.image_size,
                 "The height and the width that image files are stretched to")
      ->expected(1, 2)
      ->check(count)
      ->default_str("");
  app.add_option(
         "--test-fraction", recipe.test_fraction,
         "Held out, for data with no test part; by default 0.2, or 0.1 of a table with 5,000 rows")
      ->default_str("")
      ->check(CLI::Range(0.0, 0.9));
  app.add_option("--val-fraction", recipe.val_fraction,
                 "Held out of the training part, to pick the best epoch")
      ->check(CLI::Range(0.0, 0.9));
  app.add_option("--patience", recipe.patience,
                 "Stops after so many epochs with no lower validation loss")
      ->check(count)
      ->default_str("");
  app.add_option("--class-weight", recipe.class_weight, "balanced makes each class count the same")
      ->transform(one_of({"none", "balanced"}));
  app.add_option(
      "--model", recipe.model,
      "mlp, mlp2, mlp3, cnn, linear, a JSON file of layers, or a .onnx file to fine-tune");
  app.add_option("--scaling", recipe.scaling, "Of the inputs; unit divides by 255")
      ->transform(one_of({"auto", "standard", "unit", "none"}));
  app.add_option("--dtype", recipe.dtype)->transform(one_of({"f32", "f64"}));
  app.add_option("--optimizer", recipe.optimizer,
                 "By default adam, or for a table adamw with a one-cycle schedule")
      ->transform(one_of({"auto", "adam", "adamw", "sgd", "sls", "adam-sls", "lbfgs"}));
  app.add_option("--lr", recipe.lr, "The learning rate; by default it suits the optimizer")
      ->check(CLI::PositiveNumber)
      ->default_str("");
  app.add_option("--weight-decay", recipe.weight_decay,
                 "By default 0, unless the optimizer is a table's default")
      ->check(CLI::NonNegativeNumber)
      ->default_str("");
  app.add_option("--schedule", recipe.schedule, "Of the learning rate")
      ->transform(one_of(
          {"auto", "none", "step", "exponential", "cosine", "linear", "onecycle", "plateau"}));
  app.add_option("--epochs", recipe.epochs, "By default it suits the size of the data")
      ->check(count)
      ->default_str("");
  app.add_option("--batch-size", recipe.batch_size, "By default it suits the size of the data")
      ->check(count)
      ->default_str("");
  app.add_option("--seed", recipe.seed, "Of the split, the weights and the order");
  app.add_option("--out", settings.out, "The run's folder; by default a new one in runs/");
  app.add_option("--checkpoint-seconds", settings.checkpoint_seconds,
                 "Between checkpoints within an epoch")
      ->check(CLI::NonNegativeNumber);
  CLI::Option* resume =
      app.add_flag("--resume", settings.resume, "Goes on from the checkpoint in --out");
  app.add_flag("--gradcheck", settings.gradcheck, "Checks the model's gradient before training");
  app.add_flag("--distributed", settings.distributed, "Shares each batch among mpirun's ranks");

  std::string board;
  const CLI::Option* watched =
      app.add_option("--tensorboard", board,
                     "Writes TensorBoard events, by default into the run's folder")
          ->expected(0, 1);

  CLI::App* predict = app.add_subcommand("predict", "Applies a run to new data, and writes a CSV.");
  CLI::App* evaluate = app.add_subcommand(
      "evaluate", "Scores a run on data with targets, beside a constant predictor.");
  CLI::App* to_file = app.add_subcommand(
      "export", "Writes a run as an ONNX file or a C header, with its scaling inside.");
  for (CLI::App* each : {predict, evaluate, to_file})
    each->add_option("--checkpoint,checkpoint", settings.checkpoint,
                     "The file, or its run's folder")
        ->required();
  predict
      ->add_option("--data,data", settings.files,
                   "A CSV, .npy, .npz or IDX file; or images, and folders of them")
      ->required()
      ->default_str("");
  predict->add_option("--key", settings.keys, "A column to copy to the output; it may be repeated")
      ->allow_extra_args(false)
      ->default_str("");
  predict->add_option("--out", settings.out, "By default standard output");
  evaluate
      ->add_option("--data,data", recipe.data,
                   "As for training; of arrays with a test part, that part is used")
      ->required()
      ->default_str("");
  to_file->add_option("--out", settings.out, "The .onnx file, or the .h file")->required();
  for (CLI::App* each : {&app, predict, to_file})
    each->add_flag("--overwrite", settings.overwrite, "Replaces what is at --out");
  for (CLI::App* each : {&app, predict, evaluate}) {
    each->add_option("--device", settings.device)->transform(one_of({"cpu", "cuda"}));
    each->add_option("--decimal-mark", settings.decimal_mark,
                     "Of a table's numbers, where 1.234 or 1,234 could be a thousand")
        ->check(one_of({".", ","}))
        ->default_str("");
    each->add_option("--threads", threads)->check(count);
    each->add_option("--date-order", settings.date_order,
                     "Of a table's dates, where 03/04/2020 could be either")
        ->transform(one_of({"day-first", "month-first", "year-first"}));
    each->add_option("--header-line", settings.header_line,
                     "The line of a table's column names, from 1")
        ->check(count)
        ->default_str("");
    each->add_flag("--no-header", recipe.no_header,
                   "A table has no line of names; its columns are 1, 2 and so on");
    each->add_flag("--all-rows", recipe.all_rows,
                   "No line of a table is a total, a line of units or a note");
    each->add_option("--encoding", recipe.encoding,
                     "Of a table's text, such as latin1, cp1252 or utf-16");
    each->add_option("--first-year", settings.first_year,
                     "Of the hundred that a table's years of two digits stand for")
        ->check(CLI::Range(1, 9900))
        ->default_str("");
    // In a subcommand each takes one cell, since the files may follow it.
    each->add_option("--missing", recipe.missing,
                     "A table's own code for a gap, such as -999; it may be repeated")
        ->allow_extra_args(each == &app)
        ->default_str("");
    each->add_option("--not-missing", recipe.not_missing,
                     "A value that looks like a gap, such as NA; it may be repeated")
        ->allow_extra_args(each == &app)
        ->default_str("");
  }
  resume->excludes(app.get_option("--overwrite"));
  CLI11_PARSE(app, argc, argv);

  reel::set_num_threads(threads);
  for (const CLI::Option* option : app.parse_order()) {
    std::string field = option->get_single_name();
    std::ranges::replace(field, '-', '_');
    if (is_recipe_field(field)) settings.given.push_back(field);
  }
  if (*watched) settings.tensorboard = board;
  if (recipe.image_size.size() == 1) recipe.image_size.push_back(recipe.image_size[0]);
  if (*predict) return run_prediction(settings);
  if (*evaluate) return run_evaluation(settings);
  if (*to_file) return run_export(settings);
  const auto job = [&](const Team& team) {
    settings.local_rank = team.local_rank();
    return run_training(settings, team);
  };
  return settings.distributed ? run_on_ranks(argv, job) : job(Team());
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) try {
  const int status = train::run_command(argc, argv);
  train::flush_standard_output();
  return status;
} catch (const std::exception& error) {
  std::cerr << "reel-train: " << train::plain(error.what()) << '\n';
  return 1;
}
