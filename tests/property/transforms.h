// Puts a program under its transforms, or under the plain loops that they stand for.
#pragma once

#include <filesystem>

#include "program.h"

namespace reel::property {

using Lists = std::function<Tensors(const Tensors&)>;

/// The program under all of its layers. With `is_plain`, each is written out as loops and calls.
Lists function_of(const Case& c, Store& store, bool is_plain);

/// Fixed, irregular numbers near 0.7. Each phase has its own.
Tensor pattern(const Shape& shape, DType dtype, int phase);

/// All elements that are floats, as one f64 vector.
Tensor joined_floats(const Tensors& list);

/// Where this process writes its exported models.
std::filesystem::path onnx_path();

}  // namespace reel::property
