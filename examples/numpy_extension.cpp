// A Python extension whose functions take and return NumPy arrays as tensors:
//   >>> numpy_extension.fit_line(np.arange(5.0), 2 * np.arange(5.0) + 1)
//   array([2., 1.])
#include <reel/pybind11.h>
#include <reel/reel.h>

using namespace reel;

PYBIND11_MODULE(numpy_extension, module) {
  module.def("fit_line", [](const Tensor& x, const Tensor& y) {
    const auto residuals = [&](const Tensor& line) { return line[0] * x + line[1] - y; };
    return optim::least_squares(residuals, zeros({2}, f64)).x;
  });
}
