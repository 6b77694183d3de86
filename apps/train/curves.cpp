#include "curves.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace train {
namespace {

constexpr double width = 340, height = 240;

std::string label(double x, double y, const char* anchor, const auto& words,
                  const char* colour = "#333") {
  return text("<text x='", x, "' y='", y, "' text-anchor='", anchor, "' fill='", colour, "'>",
              words, "</text>\n");
}

std::string panel(const Json& history, std::vector<std::string> keys, double left) {
  std::erase_if(
      keys, [&](const std::string& key) { return history.empty() || !history[0].contains(key); });
  if (keys.empty()) return {};
  double low = HUGE_VAL, high = -HUGE_VAL;
  for (const Json& line : history) {
    for (const std::string& key : keys) {
      low = std::min(low, line.at(key).get<double>());
      high = std::max(high, line.at(key).get<double>());
    }
  }
  if (high == low) high += std::max(std::abs(low) / 100, 1e-9);
  // Enough to tell the ticks apart, on a curve that is almost flat.
  const double flatness = std::max(std::abs(low), std::abs(high)) / (high - low);
  const int digits = std::max(4, 2 + static_cast<int>(std::ceil(std::log10(flatness))));
  const auto last = static_cast<double>(std::max<size_t>(history.size() - 1, 1));
  std::string svg = text("<g transform='translate(", left, " 40)'>\n");
  for (int tick = 0; tick <= 4; ++tick) {
    const double y = height * (1 - tick / 4.0);
    svg += text("<path d='M0 ", y, "h", width, "' stroke='#ddd'/>\n") +
           label(-6, y + 4, "end", text(std::setprecision(digits), low + (high - low) * tick / 4));
  }
  svg += label(0, height + 18, "middle", 1) +
         label(width, height + 18, "middle", std::llround(last) + 1) +
         label(width / 2, height + 18, "middle", "epoch");
  for (size_t k = 0; k < keys.size(); ++k) {
    const char* colour = keys[k].starts_with("train") ? "#0072b2"
                         : keys[k].starts_with("val") ? "#009e73"
                                                      : "#d55e00";
    std::string points;
    for (size_t epoch = 0; epoch < history.size(); ++epoch) {
      const double share = (history[epoch].at(keys[k]).get<double>() - low) / (high - low);
      points += text(width * static_cast<double>(epoch) / last, ",", height * (1 - share), " ");
    }
    if (history.size() == 1) points += points;  // a dot
    svg += text("<polyline points='", points,
                "' fill='none' stroke-width='3' stroke-linecap='round' stroke='", colour, "'/>\n") +
           label(120 * static_cast<double>(k), -14, "start", keys[k], colour);
  }
  return svg + "</g>\n";
}

}  // namespace

std::string curves_svg(const Json& history) {
  return "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 320' font-family='sans-serif' "
         "font-size='13'>\n"
         "<rect width='860' height='320' fill='white'/>\n" +
         panel(history, {"train_loss", "val_loss", "test_loss"}, 70) +
         panel(history, {"val_accuracy", "val_rmse", "test_accuracy", "test_rmse"}, 500) +
         "</svg>\n";
}

}  // namespace train
