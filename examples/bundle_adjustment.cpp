// Bundle adjustment: 20 cameras and 1,650 points, from where each point shows in 4 of the pictures.
// That is 5,070 unknowns. The residuals are ordinary tensor code, and least_squares finds out by
// itself that each depends on only 9 of them.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

/// Row by row. A camera is a rotation, as Cayley's parameters, and then a shift.
Tensor projected(const Tensor& cameras, const Tensor& points) {
  const Tensor turn = narrow(cameras, 1, 0, 3), once = cross(turn, points);
  const Tensor factor = 2 / (1 + sum(square(turn), 1, {.keepdim = true}));
  const Tensor seen = points + factor * (once + cross(turn, once)) + narrow(cameras, 1, 3, 3);
  return 800 * narrow(seen, 1, 0, 2) / narrow(seen, 1, 2, 1);  // in pixels
}

int main() {
  manual_seed(0);
  const int64_t camera_count = 20, point_count = 1650, views = 4;
  const Tensor true_cameras =
      0.4 * randn({camera_count, 6}, f64) + tensor({0.0, 0.0, 0.0, 0.0, 0.0, 10.0});
  const Tensor true_points = randn({point_count, 3}, f64);
  const Tensor sightings = arange(point_count * views), point_of = floor_divide(sightings, views);
  const Tensor camera_of = remainder(point_of + 3 * remainder(sightings, views), camera_count);
  Tensor pixels = projected(true_cameras[camera_of], true_points[point_of]);
  pixels += 0.5 * randn_like(pixels) +
            where(rand_like(pixels) < 0.01, 40, 0);  // noise, and some mismatches

  const Variable cameras(true_cameras + 0.02 * randn_like(true_cameras));
  const Variable points(true_points + 0.1 * randn_like(true_points));
  const Closure errors = [&] {
    return projected(cameras.value()[camera_of], points.value()[point_of]) - pixels;
  };
  const auto share_of_good = [&] { return mean(abs(errors()) < 1.5).item(); };

  std::cout << "within 1.5 pixels at first: " << share_of_good() << '\n';
  std::cout << optim::least_squares(errors, {cameras, points},
                                    {.max_iterations = 30, .loss = optim::cauchy(2)})
            << '\n';
  std::cout << "and after the fit: " << share_of_good() << '\n';
  return share_of_good() > 0.97 ? 0 : 1;
}
