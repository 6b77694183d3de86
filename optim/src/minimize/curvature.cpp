#include "minimize/curvature.h"

#include <reel/internal/checks.h>

#include <algorithm>
#include <random>

namespace reel::detail {
namespace {

/// An orthonormal basis, and the balanced Hessian in it.
struct Subspace {
  MatrixXd basis, hessian;
};

Subspace krylov_spaces(const auto& times, const VectorXd& gradient, const VectorXd& units) {
  const Eigen::Index n = gradient.size(), most = n > 300'000 ? 24 : 60;
  Subspace space{MatrixXd(n, most), MatrixXd::Zero(most, most)};
  Eigen::Index count = 0;
  const auto grow = [&](VectorXd next, Eigen::Index until) {
    for (; count < until; ++count) {
      const auto basis = space.basis.leftCols(count);
      const double before = next.stableNorm();
      for (int pass = 0; pass < 2; ++pass) next -= basis * (basis.transpose() * next);
      if (!(next.stableNorm() > 1e-10 * before)) return;
      space.basis.col(count) = next.stableNormalized();
      next = times(space.basis.col(count));
      space.hessian.row(count).head(count + 1) = next.transpose() * space.basis.leftCols(count + 1);
    }
  };
  grow(gradient, 2 * most / 3);
  grow(random_signs(n, 0).cwiseProduct(units.cwiseSign()), most);
  return {space.basis.leftCols(count), space.hessian.topLeftCorner(count, count)};
}

double median_of_positive(const VectorXd& values) {
  std::vector<double> kept;
  std::copy_if(values.begin(), values.end(), std::back_inserter(kept),
               [](double x) { return x > 0; });
  if (kept.empty()) return 1;
  const auto middle = kept.begin() + std::ssize(kept) / 2;
  std::ranges::nth_element(kept, middle);
  return *middle;
}

}  // namespace

VectorXd random_signs(Eigen::Index count, uint64_t seed) {
  std::minstd_rand draw(static_cast<uint32_t>(7919 * seed + 12345));
  VectorXd values(count);
  for (double& value : values) {
    const double uniform = static_cast<double>(draw()) / std::minstd_rand::max() - 0.5;
    value = uniform + std::copysign(0.5, uniform);
  }
  return values;
}

HessianProducts::HessianProducts(const Objective& objective, const Box& box, const Sample& here,
                                 VectorXd sizes)
    : lengths(std::move(sizes)),
      free(on_host(box.free_part(ones_like(here.x), here.x, here.gradient))),
      objective_(objective),
      box_(box),
      x_(here.x),
      gradient_(here.gradient),
      exact_(objective.hvp_at(here.x)) {}

VectorXd HessianProducts::by_differences(const VectorXd& v) const {
  const double step =
      std::sqrt(objective_.epsilon()) / v.cwiseQuotient(lengths).lpNorm<Eigen::Infinity>();
  const Sample near = objective_.complete(box_.clamped(x_ + like(x_, step * v)));
  return on_host(near.gradient - gradient_) / step;
}

VectorXd HessianProducts::times(const VectorXd& v) {
  const double size = v.cwiseProduct(free).lpNorm<Eigen::Infinity>();
  if (size == 0) return VectorXd::Zero(v.size());
  const VectorXd way = v.cwiseProduct(free) / size;  // within the range of f32
  const auto of_free = [&](const VectorXd& all) -> VectorXd {
    return (free.array() > 0).select(size * all, 0);
  };
  if (!may_evaluate_) return of_free(on_host(exact_(like(x_, way))));
  if (exact_) {
    try {
      if (VectorXd product = of_free(on_host(exact_(like(x_, way)))); product.allFinite())
        return product;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as at a custom op; differences serve
    }
    exact_ = nullptr;
  }
  const VectorXd product = of_free(by_differences(way));
  return product.array().isFinite().select(product, 0);
}

Function hvp_of(const Objective& objective, const Box& box, const Sample& here) {
  // Few directions call it, so it makes nothing before then.
  return [objective, box, x = here.x, gradient = here.gradient, exact = Function(),
          rough = std::shared_ptr<HessianProducts>()](const Tensor& v) mutable {
    if (!exact) exact = objective.hvp_at(x);
    require_shape("hvp", "v", v, x.shape());
    try {
      if (!rough) return exact(v);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {  // as at a custom op with no second derivative
      rough = std::make_shared<HessianProducts>(objective, box, Sample{x, {}, gradient, {}, {}, {}},
                                                on_host(where(x == 0, 1, abs(x))));
    }
    return like(x, rough->times(on_host(v)));
  };
}

void HessianProducts::outlive_objective() {
  exact_(zeros_like(x_));  // which evaluates, and keeps the tape
  may_evaluate_ = false;
}

MatrixXd HessianProducts::whole() {
  MatrixXd columns(free.size(), free.size());
  for (Eigen::Index j = 0; j < free.size(); ++j)
    columns.col(j) = times(VectorXd::Unit(free.size(), j));
  return columns / 2 + columns.transpose() / 2;
}

// Ruiz, "A scaling algorithm to equilibrate both rows and columns norms in matrices" (2001), from
// the diagonal, which is where it ends for a positive definite matrix.
VectorXd balancing_units(const MatrixXd& hessian, const VectorXd& lengths) {
  const Eigen::ArrayXd diagonal = hessian.diagonal().cwiseAbs();
  VectorXd units = (diagonal > 0).select(diagonal.rsqrt(), lengths);
  for (int pass = 0; pass < 12 && units.size() > 0; ++pass) {
    const Eigen::ArrayXd sizes =
        (units.asDiagonal() * hessian * units.asDiagonal()).cwiseAbs().rowwise().maxCoeff();
    units = (sizes > 0).select(units.array() * sizes.rsqrt(), 0);
    if (((sizes - 1).abs() < 0.5 || sizes == 0).all()) break;
  }
  return units;
}

// The same with the rows' sizes estimated from random products (Bradley and Murray 2011). Those are
// rough, so rows that are all of about one size keep one unit.
VectorXd balancing_units(HessianProducts& hessian) {
  const Eigen::Index n = hessian.free.size();
  if (n <= most_dense_elements) return balancing_units(hessian.whole(), hessian.lengths);
  constexpr uint64_t rounds = 12, probes = 3;
  VectorXd units = hessian.free;
  for (uint64_t round = 0; round < rounds; ++round) {
    Eigen::ArrayXd sizes = Eigen::ArrayXd::Zero(n);
    for (uint64_t probe = 1; probe <= probes; ++probe) {
      const VectorXd way = units.cwiseProduct(random_signs(n, round * probes + probe));
      sizes = sizes.max((units.array() * hessian.times(way).array()).abs());
    }
    const double usual = median_of_positive(sizes), spread = round == 0 ? 100 : 8;
    if (((sizes > usual / spread && sizes < usual * spread) || sizes == 0).all())
      return (sizes > 0).select(units / std::sqrt(usual), 0);
    units = (sizes > 0).select(units.array() * sizes.rsqrt(), 0);
  }
  return units;
}

Curvature::Curvature(HessianProducts& hessian, const VectorXd& gradient) {
  const Eigen::Index n = gradient.size();
  Subspace space;
  if (n <= most_dense_elements) space = {MatrixXd::Identity(n, n), hessian.whole()};
  units = n <= most_dense_elements ? balancing_units(space.hessian, hessian.lengths)
                                   : balancing_units(hessian);
  const VectorXd slopes = (hessian.free.array() > 0).select(gradient, 0);
  const VectorXd is_linear = (units.array() == 0).cast<double>();
  units = (units.array() == 0 && slopes.array() != 0)
              .select((hessian.lengths.array() / slopes.array().abs()).sqrt(), units);
  const VectorXd balanced_slopes = units.cwiseProduct(slopes);
  if (n <= most_dense_elements) {
    space.hessian = units.asDiagonal() * space.hessian * units.asDiagonal();
    space.hessian.diagonal() += is_linear;
  } else {
    const auto times = [&](const VectorXd& v) -> VectorXd {
      return units.cwiseProduct(hessian.times(units.cwiseProduct(v))) + is_linear.cwiseProduct(v);
    };
    space = krylov_spaces(times, balanced_slopes, units);
  }
  newton_step = flattest_way = VectorXd::Zero(n);
  if (space.hessian.size() == 0) return;
  const Eigensystem eigen(space.hessian);
  constexpr double least_size = 1e-13;  // below that, an eigenvalue is rounding
  const VectorXd along = eigen.vectors.transpose() * (space.basis.transpose() * balanced_slopes);
  const VectorXd moves = along.cwiseQuotient(eigen.values.cwiseAbs().cwiseMax(least_size));
  newton_step = -units.cwiseProduct(space.basis * (eigen.vectors * moves));
  gain = along.dot(moves) / 2;
  flattest_way = units.cwiseProduct(space.basis * eigen.vectors.col(0));
  least_eigenvalue = eigen.values[0];
}

}  // namespace reel::detail
