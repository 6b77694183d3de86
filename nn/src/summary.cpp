#include <reel/detail/fail.h>
#include <reel/grad.h>
#include <reel/internal/layer_watcher.h>
#include <reel/internal/observer.h>
#include <reel/internal/transaction.h>
#include <reel/nn/summary.h>

#include <algorithm>
#include <array>

namespace reel::detail {
namespace {

using Line = std::array<std::string, 4>;

Line line_of(const std::string& name, const LayerCall& call) {
  std::string shapes;
  for (const Tensor& output : call.outputs) {
    if (output.defined()) shapes += join(shapes.empty() ? "" : ", ", output.shape());
  }
  Line line{name, call.type, shapes, call.parameter_count > 0 ? join(call.parameter_count) : ""};
  for (std::string& text : line) {
    text = without_controls(text);
    std::ranges::replace_if(text, [](char each) { return each == '\n' || each == '\t'; }, ' ');
  }
  return line;
}

/// It observes too, so that a compiled function runs its modules and replays nothing.
class LayerTable final : public LayerWatcher, Observer {
 public:
  std::vector<Line> lines{{"layer", "type", "output", "parameters"}};

 private:
  // A layer's line comes before those of the layers in it.
  void on_enter() override {
    places_.resize(open_layers.size());
    places_.back() = lines.size();
    lines.emplace_back();
  }
  void on_result(const LayerCall& call) override {
    const size_t depth = open_layers.size() - 1;
    lines[places_[depth]] = line_of(std::string(2 * depth, ' ') + open_layers.back(), call);
  }

  std::vector<size_t> places_;  // of the lines of the open layers
};

std::string aligned(const std::vector<Line>& lines) {
  std::array<size_t, 4> widths{};
  for (const Line& line : lines) {
    for (size_t k = 0; k < line.size(); ++k) widths[k] = std::max(widths[k], line[k].size());
  }
  std::string text;
  for (const Line& line : lines) {
    if (line[0].empty()) continue;
    for (size_t k = 0; k < 3; ++k)
      text += line[k] + std::string(widths[k] + 2 - line[k].size(), ' ');
    text += std::string(widths[3] - line[3].size(), ' ') + line[3];
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace

std::string summary_of(const nn::Module& module, std::string_view type,
                       const std::function<Tensors()>& call) {
  const NoGrad no_grad;
  const Transaction never_committed;
  LayerTable table;
  const Tensors outputs = call();
  table.lines.push_back(line_of("all", describe_call(module, type, outputs)));
  return aligned(table.lines);
}

}  // namespace reel::detail
