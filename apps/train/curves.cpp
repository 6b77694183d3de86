#include "curves.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "json.h"

namespace train {
namespace {

constexpr double width = 340, height = 240;

std::string label(double x, double y, const char* anchor, const auto& words,
                  const char* colour = "#333") {
  return text("<text x='", x, "' y='", y, "' text-anchor='", anchor, "' fill='", colour, "'>",
              words, "</text>\n");
}

/// An axis whose ticks are 1, 2 or 5 times a power of ten apart.
struct Axis {
  /// It reaches from `least` to `most` or a little further, in about five steps.
  Axis(double least, double most, double least_step = 0) {
    const double size = std::max(std::abs(least), std::abs(most));
    const double wanted =
        std::max({(most - least) / 5, least_step, least == most ? size / 50 : size * 1e-12,
                  size == 0 ? 0.2 : 1e-300});
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    step = power * (wanted <= power ? 1 : wanted <= 2 * power ? 2 : wanted <= 5 * power ? 5 : 10);
    low = std::floor(least / step) * step;
    steps = std::max(static_cast<int>(std::ceil((most - low) / step - 1e-9)), 1);
  }

  [[nodiscard]] double share(double value) const { return (value - low) / (steps * step); }
  /// With as many digits as tell the ticks apart.
  [[nodiscard]] std::string name_of(int tick) const {
    const double value = std::round(low / step + tick) * step + 0.0,
                 largest = std::max(std::abs(low), std::abs(low + steps * step));
    if (step >= 1e-5 && largest < 1e7)
      return text(
          std::fixed,
          std::setprecision(std::max(static_cast<int>(std::ceil(-std::log10(step) - 1e-9)), 0)),
          value);
    return text(std::setprecision(2 + static_cast<int>(std::log10(largest / step))), value);
  }

  double low, step;
  int steps;
};

/// The curves of one metric, for each part that has it.
std::string panel(const Json& history, const std::string& metric, const char* title, double left) {
  struct Part {
    std::string key;
    const char *name, *colour;
  };
  std::vector<Part> parts{{"train_" + metric, "training", "#0072b2"},
                          {"val_" + metric, "validation", "#009e73"},
                          {"test_" + metric, "test", "#d55e00"}};
  std::erase_if(
      parts, [&](const Part& part) { return history.empty() || !history[0].contains(part.key); });
  if (parts.empty()) return {};
  const bool is_percent = metric == "accuracy";
  const auto value_in = [&](const Json& line, const Part& part) {
    return line.at(part.key).get<double>() * (is_percent ? 100 : 1);
  };
  double least = HUGE_VAL, most = -HUGE_VAL;
  for (const Json& line : history) {
    for (const Part& part : parts) {
      least = std::min(least, value_in(line, part));
      most = std::max(most, value_in(line, part));
    }
  }
  // A curve that stays at 100% gets its room below.
  const Axis values(is_percent ? std::min(least, 99.0) : least, most),
      epochs(1, static_cast<double>(history.size()), 1);

  std::string svg =
      text("<g transform='translate(", left, " 40)'>\n") + label(0, -18, "start", title);
  for (int tick = 0; tick <= values.steps; ++tick) {
    const double y = height * (values.steps - tick) / values.steps;
    svg += text("<path d='M0 ", y, "h", width, "' stroke='#ddd'/>\n") +
           label(-6, y + 4, "end", values.name_of(tick) + (is_percent ? "%" : ""));
  }
  for (int tick = 0; tick <= epochs.steps; ++tick)
    svg += label(width * tick / epochs.steps, height + 18, "middle", epochs.name_of(tick));
  svg += label(width / 2, height + 36, "middle", "Epoch");
  for (size_t k = 0; k < parts.size(); ++k) {
    std::string points;
    for (double epoch = 1; const Json& line : history)
      points += text(width * epochs.share(epoch++), ",",
                     height * (1 - values.share(value_in(line, parts[k]))), " ");
    if (history.size() == 1) points += points;  // a dot
    svg += text("<polyline points='", points,
                "' fill='none' stroke-width='2' stroke-linecap='round' stroke-linejoin='round' "
                "stroke='",
                parts[k].colour, "'/>\n") +
           label(width - 80 * static_cast<double>(parts.size() - 1 - k), -18, "end", parts[k].name,
                 parts[k].colour);
  }
  return svg + "</g>\n";
}

}  // namespace

std::string curves_svg(const Json& history) {
  return "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 870 330' font-family='sans-serif' "
         "font-size='13'>\n"
         "<rect width='870' height='330' fill='white'/>\n" +
         panel(history, "loss", "Loss", 70) + panel(history, "accuracy", "Accuracy", 500) +
         panel(history, "rmse", "Error (RMSE)", 500) + "</svg>\n";
}

}  // namespace train
