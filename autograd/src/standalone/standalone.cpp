// The two ways to run a function with no tensors: `save_source` and `realtime`.
#include <reel/files.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>
#include <reel/realtime.h>
#include <reel/save_source.h>

#include <algorithm>
#include <mutex>

#include "standalone/all_paths.h"

namespace reel {
namespace detail {
namespace {

void require_identifier(const char* what, const std::string& name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto may_follow = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
  };
  if (name.empty() || !is_letter(name[0]) || !std::ranges::all_of(name, may_follow)) {
    fail("save_source", what,
         " must be a letter that letters, digits or underscores follow, got \"", name, "\"");
  }
}

}  // namespace

// A bool comes in as a byte, since C code may hold any number but 0 for true.
void save_source(const std::filesystem::path& path, const ListFunction& f, const Tensors& examples,
                 const SourceOptions& options) {
  require_identifier("the name", options.name);
  for (const auto& [key, texts] : options.labels) require_identifier("the key of labels", key);
  const Unobserved unobserved;
  Tensors bytes = examples;
  for (Tensor& example : bytes) {
    if (layout_of("save_source", example).dtype == boolean) example = example.to(u8);
  }
  const auto on_bytes = [&](Tensors arguments) {
    for (size_t k = 0; k < arguments.size(); ++k)
      arguments[k] = arguments[k].to(examples[k].dtype());
    return f(arguments);
  };
  const Scoped mode(modes.writes_source, true);
  AllPaths all = record_all_paths("save_source", on_bytes, bytes);
  save_bytes(path, compiler::source_of(std::move(all.function), options.name, options.labels));
}

}  // namespace detail

using namespace detail;

struct Realtime::Parts {
  std::unique_ptr<compiler::RealtimeCall> call;
  std::vector<Cell> weights;
  std::vector<Layout> layouts;  // of those, as they were recorded
  std::mutex mutex;             // of `refresh`
};

Realtime::Realtime(const ListFunction& f, const Tensors& examples) : parts_(new Parts) {
  const auto require_f32 = [](const char* what, const Layout& x) {
    if (x.dtype != f32) fail("realtime", "needs ", what, " of f32, got ", x.dtype, "; use to()");
  };
  for (const Tensor& example : examples) require_f32("arguments", layout_of("realtime", example));
  AllPaths all = record_all_paths("realtime", f, examples);
  for (const Layout& output : all.function.outputs) require_f32("results", output);
  for (const Tensor& weight : all.function.weights) parts_->layouts.push_back(layout_of(weight));
  parts_->weights = std::move(all.weights);
  parts_->call = compiler::realtime_call_of(std::move(all.function));
}

Realtime::Realtime(Realtime&& other) noexcept = default;
Realtime& Realtime::operator=(Realtime&& other) noexcept = default;
Realtime::~Realtime() = default;

bool Realtime::operator()(std::initializer_list<std::span<const float>> inputs,
                          std::initializer_list<std::span<float>> outputs) noexcept {
  return parts_ && parts_->call->run(inputs, outputs);
}

void Realtime::refresh() {
  if (!parts_) fail("refresh", "this Realtime has been moved from");
  Observer::notify(&Observer::on_host_work, "refresh", "copies Variables");
  const Unobserved unobserved;
  const Scoped untaped(modes.taping, false);
  const std::lock_guard lock(parts_->mutex);
  Tensors weights;
  for (const Cell& cell : parts_->weights) {
    const Layout& recorded = parts_->layouts[weights.size()];
    const Tensor value = cell.get();
    if (!value.defined() || value.dtype() != recorded.dtype ||
        !same_sizes(layout_of(value), recorded)) {
      fail("refresh", "a Variable is no longer ", recorded.dtype, " ", shape_of(recorded),
           "; call realtime again");
    }
    weights.push_back(contiguous(value.to(cpu)));
  }
  parts_->call->refresh(weights);
}

void Realtime::reset() noexcept {
  if (parts_) parts_->call->reset();
}

}  // namespace reel
