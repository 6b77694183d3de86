// Problems of Hock and Schittkowski, "Test Examples for Nonlinear Programming Codes" (1981), from
// their standard starts and with their published values.
#include <numbers>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

#define OF_X(...) [&](const Tensor& x) -> Tensor { return __VA_ARGS__; }
#define ALL_OF_X(...) OF_X(stack({__VA_ARGS__}))

/// In the given units, and with the objective and the constraints in others.
void expect_solved(int number, double best, const std::vector<double>& start, const Function& f,
                   const MinimizeOptions& given) {
  for (const double unit : {1.0, 1e4, 1e-4}) {
    SCOPED_TRACE(testing::Message() << "problem " << number << " in units of " << unit);
    MinimizeOptions options = given;
    if (given.equalities) options.equalities = OF_X(given.equalities(x) / unit);
    if (given.inequalities) options.inequalities = OF_X(given.inequalities(x) / unit);
    const Result result = minimize(OF_X(unit * f(x)), tensor(start), options);
    EXPECT_EQ(result.status, Status::converged) << result;
    EXPECT_LE(result.violation, 1e-6);
    EXPECT_LE(result.value / unit, best + 1e-6 * std::max(1.0, std::abs(best))) << result;
  }
}

Tensor banana(const Tensor& x) { return 100 * square(x[1] - square(x[0])) + square(1 - x[0]); }

// clang-format off
TEST(HockSchittkowski, OfTwoElements) {
  using std::numbers::pi, std::numbers::sqrt3;
  const double inf = INFINITY;
  expect_solved(8, -1, {2, 1}, OF_X(0 * x[0] - 1), {.equalities = ALL_OF_X(dot(x, x) - 25, prod(x) - 9)});
  expect_solved(9, -0.5, {0, 0}, OF_X(sin(pi * x[0] / 12) * cos(pi * x[1] / 16)), {.equalities = OF_X(4 * x[0] - 3 * x[1])});
  expect_solved(10, -1, {-10, 10}, OF_X(x[0] - x[1]), {.inequalities = OF_X(1 - 3 * square(x[0]) + 2 * prod(x) - square(x[1]))});
  expect_solved(11, -8.498464223, {4.9, 0.1}, OF_X(square(x[0] - 5) + square(x[1]) - 25), {.inequalities = OF_X(x[1] - square(x[0]))});
  expect_solved(12, -30, {0, 0}, OF_X(square(x[0]) / 2 + square(x[1]) - prod(x) - 7 * sum(x)),
                {.inequalities = OF_X(25 - 4 * square(x[0]) - square(x[1]))});
  expect_solved(13, 1, {-2, -2}, OF_X(square(x[0] - 2) + square(x[1])), {.lower = scalar(0.0), .inequalities = OF_X(pow(1 - x[0], 3) - x[1])});
  expect_solved(15, 306.5, {-2, 1}, banana, {.upper = tensor({0.5, inf}), .inequalities = ALL_OF_X(prod(x) - 1, x[0] + square(x[1]))});
  // The value is that of a local minimum. The least is 0.25.
  expect_solved(16, 23.14466094, {-2, 1}, banana, {.lower = tensor({-0.5, -inf}), .upper = tensor({0.5, 1.0}),
                .inequalities = ALL_OF_X(x[0] + square(x[1]), square(x[0]) + x[1])});
  expect_solved(17, 1, {-2, 1}, banana, {.lower = tensor({-0.5, -inf}), .upper = tensor({0.5, 1.0}),
                .inequalities = ALL_OF_X(square(x[1]) - x[0], square(x[0]) - x[1])});
  expect_solved(18, 5, {2, 2}, OF_X(0.01 * square(x[0]) + square(x[1])), {.lower = tensor({2.0, 0.0}), .upper = scalar(50.0),
                .inequalities = ALL_OF_X(prod(x) - 25, dot(x, x) - 25)});
  expect_solved(21, -99.96, {-1, -1}, OF_X(0.01 * square(x[0]) + square(x[1]) - 100), {.lower = tensor({2.0, -50.0}), .upper = scalar(50.0),
                .inequalities = OF_X(10 * x[0] - x[1] - 10)});
  expect_solved(22, 1, {2, 2}, OF_X(square(x[0] - 2) + square(x[1] - 1)), {.inequalities = ALL_OF_X(2 - sum(x), x[1] - square(x[0]))});
  expect_solved(23, 2, {3, 1}, OF_X(dot(x, x)), {.lower = scalar(-50.0), .upper = scalar(50.0),
                .inequalities = ALL_OF_X(sum(x) - 1, dot(x, x) - 1, 9 * square(x[0]) + square(x[1]) - 9, square(x[0]) - x[1], square(x[1]) - x[0])});
  expect_solved(24, -1, {1, 0.5}, OF_X((square(x[0] - 3) - 9) * pow(x[1], 3) / (27 * sqrt3)), {.lower = scalar(0.0),
                .inequalities = ALL_OF_X(x[0] / sqrt3 - x[1], x[0] + sqrt3 * x[1], 6 - x[0] - sqrt3 * x[1])});
}

TEST(HockSchittkowski, OfThreeElements) {
  using std::numbers::sqrt2;
  const double inf = INFINITY;
  expect_solved(27, 0.04, {2, 2, 2}, OF_X(0.01 * square(x[0] - 1) + square(x[1] - square(x[0]))), {.equalities = OF_X(x[0] + square(x[2]) + 1)});
  expect_solved(28, 0, {-4, 1, 1}, OF_X(square(x[0] + x[1]) + square(x[1] + x[2])), {.equalities = OF_X(x[0] + 2 * x[1] + 3 * x[2] - 1)});
  expect_solved(29, -16 * sqrt2, {1, 1, 1}, OF_X(-prod(x)), {.inequalities = OF_X(48 - dot(square(x), tensor({1.0, 2.0, 4.0})))});
  expect_solved(30, 1, {1, 1, 1}, OF_X(dot(x, x)), {.lower = tensor({1.0, -10.0, -10.0}), .upper = scalar(10.0),
                .inequalities = OF_X(square(x[0]) + square(x[1]) - 1)});
  expect_solved(31, 6, {1, 1, 1}, OF_X(dot(square(x), tensor({9.0, 1.0, 9.0}))), {.lower = tensor({-10.0, 1.0, -10.0}),
                .upper = tensor({10.0, 10.0, 1.0}), .inequalities = OF_X(x[0] * x[1] - 1)});
  expect_solved(32, 1, {0.1, 0.7, 0.2}, OF_X(square(x[0] + 3 * x[1] + x[2]) + 4 * square(x[0] - x[1])), {.lower = scalar(0.0),
                .equalities = OF_X(1 - sum(x)), .inequalities = OF_X(6 * x[1] + 4 * x[2] - pow(x[0], 3) - 3)});
  expect_solved(33, sqrt2 - 6, {0, 0, 3}, OF_X((x[0] - 1) * (x[0] - 2) * (x[0] - 3) + x[2]), {.lower = scalar(0.0), .upper = tensor({inf, inf, 5.0}),
                .inequalities = ALL_OF_X(2 * square(x[2]) - dot(x, x), dot(x, x) - 4)});
  expect_solved(34, -std::log(std::numbers::ln10), {0, 1.05, 2.9}, OF_X(-x[0]), {.lower = scalar(0.0), .upper = tensor({100.0, 100.0, 10.0}),
                .inequalities = ALL_OF_X(x[1] - exp(x[0]), x[2] - exp(x[1]))});
  expect_solved(37, -3456, {10, 10, 10}, OF_X(-prod(x)), {.lower = scalar(0.0), .upper = scalar(42.0),
                .inequalities = ALL_OF_X(72 + x[0] - 2 * sum(x), 2 * sum(x) - x[0])});
  expect_solved(60, 0.03256820025, {2, 2, 2}, OF_X(square(x[0] - 1) + square(x[0] - x[1]) + pow(x[1] - x[2], 4)), {.lower = scalar(-10.0),
                .upper = scalar(10.0), .equalities = OF_X(x[0] * (1 + square(x[1])) + pow(x[2], 4) - 4 - 3 * sqrt2)});
  expect_solved(62, -26272.51448, {0.7, 0.2, 0.1},
                OF_X(-32.174 * (255 * log((sum(x) + 0.03) / (0.09 * x[0] + x[1] + x[2] + 0.03)) +
                                280 * log((x[1] + x[2] + 0.03) / (0.07 * x[1] + x[2] + 0.03)) + 290 * log((x[2] + 0.03) / (0.13 * x[2] + 0.03)))),
                {.lower = scalar(0.0), .upper = scalar(1.0), .equalities = OF_X(sum(x) - 1)});
  expect_solved(63, 961.7151721, {2, 2, 2}, OF_X(1000 - dot(x, x) - square(x[1]) - x[0] * (x[1] + x[2])), {.lower = scalar(0.0),
                .equalities = ALL_OF_X(8 * x[0] + 14 * x[1] + 7 * x[2] - 56, dot(x, x) - 25)});
  expect_solved(65, 0.9535288567, {-5, 5, 0}, OF_X(square(x[0] - x[1]) + square(x[0] + x[1] - 10) / 9 + square(x[2] - 5)),
                {.lower = tensor({-4.5, -4.5, -5.0}), .upper = tensor({4.5, 4.5, 5.0}), .inequalities = OF_X(48 - dot(x, x))});
}

TEST(HockSchittkowski, OfMoreElements) {
  using std::numbers::sqrt2;
  const double inf = INFINITY;
  expect_solved(40, -0.25, {0.8, 0.8, 0.8, 0.8}, OF_X(-prod(x)),
                {.equalities = ALL_OF_X(pow(x[0], 3) + square(x[1]) - 1, square(x[0]) * x[3] - x[2], square(x[3]) - x[1])});
  expect_solved(41, 52.0 / 27, {2, 2, 2, 2}, OF_X(2 - x[0] * x[1] * x[2]), {.lower = scalar(0.0), .upper = tensor({1.0, 1.0, 1.0, 2.0}),
                .equalities = OF_X(x[0] + 2 * x[1] + 2 * x[2] - x[3])});
  expect_solved(46, 0, {sqrt2 / 2, 1.75, 0.5, 2, 2}, OF_X(square(x[0] - x[1]) + square(x[2] - 1) + pow(x[3] - 1, 4) + pow(x[4] - 1, 6)),
                {.equalities = ALL_OF_X(square(x[0]) * x[3] + sin(x[3] - x[4]) - 1, x[1] + pow(x[2], 4) * square(x[3]) - 2)});
  expect_solved(47, 0, {2, sqrt2, -1, 2 - sqrt2, 0.5}, OF_X(square(x[0] - x[1]) + pow(x[1] - x[2], 3) + pow(x[2] - x[3], 4) + pow(x[3] - x[4], 4)),
                {.equalities = ALL_OF_X(x[0] + square(x[1]) + pow(x[2], 3) - 3, x[1] - square(x[2]) + x[3] - 1, x[0] * x[4] - 1)});
  expect_solved(49, 0, {10, 7, 2, -3, 0.8}, OF_X(square(x[0] - x[1]) + square(x[2] - 1) + pow(x[3] - 1, 4) + pow(x[4] - 1, 6)),
                {.equalities = ALL_OF_X(x[0] + x[1] + x[2] + 4 * x[3] - 7, x[2] + 5 * x[4] - 6)});
  // Its constraints are redundant. The value is that of the second of its two local minima.
  expect_solved(55, 20.0 / 3, {1, 2, 0, 0, 0, 2}, OF_X(x[0] + 2 * x[1] + 4 * x[4] + exp(x[0] * x[3])), {.lower = scalar(0.0),
                .upper = tensor({1.0, inf, inf, 1.0, inf, inf}), .equalities = ALL_OF_X(x[0] + 2 * x[1] + 5 * x[4] - 6, x[0] + x[1] + x[2] - 3,
                x[3] + x[4] + x[5] - 2, x[0] + x[3] - 1, x[1] + x[4] - 2, x[2] + x[5] - 2)});
  expect_solved(72, 727.67937, {1, 1, 1, 1}, OF_X(1 + sum(x)), {.lower = scalar(0.001), .upper = tensor({4e5, 3e5, 2e5, 1e5}),
                .inequalities = ALL_OF_X(0.0401 - sum(tensor({4.0, 2.25, 1.0, 0.25}) / x), 0.010085 - sum(tensor({0.16, 0.36, 0.64, 0.64}) / x))});
  expect_solved(73, 29.894378, {1, 1, 1, 1}, OF_X(dot(x, tensor({24.55, 26.75, 39.0, 40.5}))), {.lower = scalar(0.0), .equalities = OF_X(sum(x) - 1),
                .inequalities = ALL_OF_X(dot(x, tensor({2.3, 5.6, 11.1, 1.3})) - 5,
                dot(x, tensor({12.0, 11.9, 41.8, 52.1})) - 21 - 1.645 * sqrt(dot(square(x), tensor({0.28, 0.19, 20.5, 0.62}))))});
  expect_solved(75, 5174.4129, {0, 0, 0, 0}, OF_X(3 * x[0] + 1e-6 * pow(x[0], 3) + 2 * x[1] + 2e-6 / 3 * pow(x[1], 3)),
                {.lower = tensor({0.0, 0.0, -0.48, -0.48}), .upper = tensor({1200.0, 1200.0, 0.48, 0.48}),
                 .equalities = ALL_OF_X(1000 * (sin(-x[2] - 0.25) + sin(-x[3] - 0.25)) + 894.8 - x[0],
                 1000 * (sin(x[2] - 0.25) + sin(x[2] - x[3] - 0.25)) + 894.8 - x[1], 1000 * (sin(x[3] - 0.25) + sin(x[3] - x[2] - 0.25)) + 1294.8),
                 .inequalities = ALL_OF_X(x[3] - x[2] + 0.48, x[2] - x[3] + 0.48)});
  const Function on_sphere = ALL_OF_X(dot(x, x) - 10, x[1] * x[2] - 5 * x[3] * x[4], pow(x[0], 3) + pow(x[1], 3) + 1);
  expect_solved(78, -2.91970041, {-2, 1.5, 2, -1, -1}, OF_X(prod(x)), {.equalities = on_sphere});
  expect_solved(79, 0.0787768209, {2, 2, 2, 2, 2},
                OF_X(square(x[0] - 1) + square(x[0] - x[1]) + square(x[1] - x[2]) + pow(x[2] - x[3], 4) + pow(x[3] - x[4], 4)),
                {.equalities = ALL_OF_X(x[0] + square(x[1]) + pow(x[2], 3) - 2 - 3 * sqrt2, x[1] - square(x[2]) + x[3] + 2 - 2 * sqrt2, x[0] * x[4] - 2)});
  const Tensor limits = tensor({2.3, 2.3, 3.2, 3.2, 3.2});
  expect_solved(80, 0.0539498478, {-2, 2, 2, -1, -1}, OF_X(exp(prod(x))), {.lower = -limits, .upper = limits, .equalities = on_sphere});
  const Function loads = ALL_OF_X(85.334407 + 0.0056858 * x[1] * x[4] + 0.0006262 * x[0] * x[3] - 0.0022053 * x[2] * x[4],
                                  80.51249 + 0.0071317 * x[1] * x[4] + 0.0029955 * x[0] * x[1] + 0.0021813 * square(x[2]) - 90,
                                  9.300961 + 0.0047026 * x[2] * x[4] + 0.0012547 * x[0] * x[2] + 0.0019085 * x[2] * x[3] - 20);
  expect_solved(83, -30665.53867, {78, 33, 27, 27, 27}, OF_X(5.3578547 * square(x[2]) + 0.8356891 * x[0] * x[4] + 37.293239 * x[0] - 40792.141),
                {.lower = tensor({78.0, 33.0, 27.0, 27.0, 27.0}), .upper = tensor({102.0, 45.0, 45.0, 45.0, 45.0}),
                 .inequalities = OF_X(cat({loads(x), tensor({92.0, 20.0, 5.0}) - loads(x)}))});
  const Function reactor = OF_X(0.4 * pow(x[0] / x[6], 0.67) + 0.4 * pow(x[1] / x[7], 0.67) + 10 - x[0] - x[1]);
  const auto stage = [](const Tensor& a, const Tensor& b, const Tensor& c) { return 1 - 4 * a / b - 2 * pow(a, -0.71) / b - 0.0588 * pow(a, -1.3) * c; };
  expect_solved(104, 3.9511634396, {6, 3, 0.4, 0.2, 6, 6, 1, 0.5}, reactor, {.lower = scalar(0.1), .upper = scalar(10.0),
                .inequalities = ALL_OF_X(1 - 0.0588 * x[4] * x[6] - 0.1 * x[0], 1 - 0.0588 * x[5] * x[7] - 0.1 * (x[0] + x[1]),
                stage(x[2], x[4], x[6]), stage(x[3], x[5], x[7]), reactor(x) - 1, 4.2 - reactor(x))});
  // The value is that of a local minimum. The least is -0.866.
  expect_solved(108, -0.6749814, {1, 1, 1, 1, 1, 1, 1, 1, 1},
                OF_X(-0.5 * (x[0] * x[3] - x[1] * x[2] + x[2] * x[8] - x[4] * x[8] + x[4] * x[7] - x[5] * x[6])),
                {.lower = tensor({-inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, 0.0}),
                 .inequalities = ALL_OF_X(1 - square(x[2]) - square(x[3]), 1 - square(x[8]), 1 - square(x[4]) - square(x[5]),
                 1 - square(x[0]) - square(x[1] - x[8]), 1 - square(x[0] - x[4]) - square(x[1] - x[5]), 1 - square(x[0] - x[6]) - square(x[1] - x[7]),
                 1 - square(x[2] - x[4]) - square(x[3] - x[5]), 1 - square(x[2] - x[6]) - square(x[3] - x[7]), 1 - square(x[6]) - square(x[7] - x[8]),
                 x[0] * x[3] - x[1] * x[2], x[2] * x[8], -x[4] * x[8], x[4] * x[7] - x[5] * x[6])});
  const Tensor energies = tensor({-6.089, -17.164, -34.054, -5.914, -24.721, -14.986, -24.1, -10.708, -26.662, -22.179});
  expect_solved(112, -47.76109, std::vector(10, 0.1), OF_X(sum(x * (energies + log(x / sum(x))))), {.lower = scalar(1e-6),
                .equalities = ALL_OF_X(x[0] + 2 * x[1] + 2 * x[2] + x[5] + x[9] - 2, x[3] + 2 * x[4] + x[5] + x[6] - 1, x[2] + x[6] + x[7] + 2 * x[8] + x[9] - 1)});
  expect_solved(113, 24.3062091, {2, 3, 5, 5, 1, 2, 7, 3, 6, 10},
                OF_X(square(x[0]) + square(x[1]) + x[0] * x[1] - 14 * x[0] - 16 * x[1] + 45 +
                     dot(square(x[slice(2)] - tensor({10.0, 5.0, 3.0, 1.0, 0.0, 11.0, 10.0, 7.0})), tensor({1.0, 4.0, 1.0, 2.0, 5.0, 7.0, 2.0, 1.0}))),
                {.inequalities = ALL_OF_X(105 - 4 * x[0] - 5 * x[1] + 3 * x[6] - 9 * x[7], -10 * x[0] + 8 * x[1] + 17 * x[6] - 2 * x[7],
                 8 * x[0] - 2 * x[1] - 5 * x[8] + 2 * x[9] + 12, 120 - 3 * square(x[0] - 2) - 4 * square(x[1] - 3) - 2 * square(x[2]) + 7 * x[3],
                 40 - 5 * square(x[0]) - 8 * x[1] - square(x[2] - 6) + 2 * x[3], 30 - 0.5 * square(x[0] - 8) - 2 * square(x[1] - 4) - 3 * square(x[4]) + x[5],
                 -square(x[0]) - 2 * square(x[1] - 2) + 2 * x[0] * x[1] - 14 * x[4] + 6 * x[5], 3 * x[0] - 6 * x[1] - 12 * square(x[8] - 8) + 7 * x[9])});
  const double a = 0.002, b = 1.262626, c = 1.231059, d = 0.03475, e = 0.975, g = 0.00975;
  expect_solved(116, 97.588409, {0.5, 0.8, 0.9, 0.1, 0.14, 0.5, 489, 80, 650, 450, 150, 150, 150}, OF_X(x[10] + x[11] + x[12]),
                {.lower = tensor({0.1, 0.1, 0.1, 1e-4, 0.1, 0.1, 0.1, 0.1, 500.0, 0.1, 1.0, 1e-4, 1e-4}),
                 .upper = tensor({1.0, 1.0, 1.0, 0.1, 0.9, 0.9, 1e3, 1e3, 1e3, 500.0, 150.0, 150.0, 150.0}),
                 .inequalities = ALL_OF_X(x[2] - x[1], x[1] - x[0], 1 - a * x[6] + a * x[7], x[10] + x[11] + x[12] - 50, 250 - x[10] - x[11] - x[12],
                 x[12] - b * x[9] + c * x[2] * x[9], x[4] - d * x[1] - e * x[1] * x[4] + g * square(x[1]), x[5] - d * x[2] - e * x[2] * x[5] + g * square(x[2]),
                 x[3] - d * x[0] - e * x[0] * x[3] + g * square(x[0]), x[11] - b * x[8] + c * x[1] * x[8], x[10] - b * x[7] + c * x[0] * x[7],
                 x[4] * x[6] - x[0] * x[7] - x[3] * x[6] + x[3] * x[7], 1 - a * (x[1] * x[8] + x[4] * x[7] - x[0] * x[7] - x[5] * x[8]) - x[4] - x[5],
                 x[1] * x[8] - x[2] * x[9] - x[5] * x[8] - 500 * x[1] + 500 * x[5] + x[1] * x[9], x[1] - 0.9 - a * (x[1] * x[9] - x[2] * x[9]))});
}
// clang-format on

#undef OF_X
#undef ALL_OF_X

}  // namespace
}  // namespace reel::test
