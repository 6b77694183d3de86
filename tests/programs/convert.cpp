// reel-convert FROM TO [TARGET]: reads any file that reel reads and writes it again, so that the
// Python tests can hold both directions against NumPy and safetensors.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main(int argc, char** argv) try {
  if (argc < 3) throw Error("usage: reel-convert FROM TO [TARGET]");
  const std::filesystem::path from = argv[1], to = argv[2];
  StateDict tensors;
  Metadata texts;
  if (argc > 3) {
    const data::Table table = data::read_csv(from, {.target = argv[3], .dtype = f64});
    tensors = {{"features", table.features}, {"targets", table.targets}};
    for (const std::string& name : table.class_names) texts["classes"] += name + "\n";
    for (const std::string& name : table.feature_names) texts["features"] += name + "\n";
  } else if (from.extension() == ".npz" || from.extension() == ".safetensors") {
    tensors = load(from);
    if (from.extension() == to.extension() && to.extension() != ".npz") texts = load_metadata(from);
  } else if (from.extension() == ".png" || from.extension() == ".jpg") {
    tensors["array"] = data::read_image(from);
  } else {
    tensors["array"] = from.extension() == ".npy" ? load_npy(from) : data::read_idx(from);
  }
  for (auto& [name, x] : tensors) {  // the same values, in a view with gaps
    if (x.ndim() < max_rank && !x.empty()) x = select(stack({x, x}, -1), -1, 1);
  }
  to.extension() == ".npy" ? save_npy(to, tensors.begin()->second) : save(to, tensors, texts);
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
