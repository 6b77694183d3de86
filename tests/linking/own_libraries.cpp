// A program with an Eigen and an asmjit of its own. Under AVX, Eigen's templates keep their names
// and change their allocator, so the linker must not take the program's for reel's.
#include <reel/autograd.h>
#include <reel/optim/least_squares.h>

#include <Eigen/Core>
#ifdef ASMJIT_STATIC
#include <asmjit/x86.h>
#endif

#include "expect.h"

using namespace reel;

namespace {

void solve_beside_eigen(int n) {
  const Eigen::MatrixXd a = Eigen::MatrixXd::Constant(n, n, 2), product = a * a;
  const Eigen::VectorXd column = product * Eigen::VectorXd::Ones(n);
  EXPECT(column.sum() == 4.0 * n * n * n);

  const Tensor mixing = eye(n, f64) + rand({n, n}, f64) / n;
  const Tensor truth = linspace(-1, 1, n, f64), start = zeros({n}, f64);
  const Function residuals = [&](const Tensor& x) { return sinh(matmul(mixing, x - truth)); };
  const Function objective = [&](const Tensor& x) { return sum(square(residuals(x))); };
  EXPECT(allclose(optim::minimize(objective, start).x, truth, 0, 1e-5));
  EXPECT(allclose(optim::least_squares(residuals, start).x, truth, 0, 1e-5));
  EXPECT(allclose(prod(svd(mixing).s), abs(det(mixing)), 1e-9));
}

#ifdef ASMJIT_STATIC
void compile_beside_asmjit() {
  asmjit::JitRuntime runtime;
  asmjit::CodeHolder code;
  code.init(runtime.environment());
  asmjit::x86::Assembler assembler(&code);
  assembler.mov(asmjit::x86::eax, 42);
  assembler.ret();
  int (*answer)() = nullptr;
  EXPECT(runtime.add(&answer, &code) == asmjit::kErrorOk);

  const auto polynomial = compile([](const Tensor& x) { return x * x + 2 * x + 1; });
  for (int k = 0; k < 3; ++k) EXPECT(polynomial(scalar(1.0 * k)).item() == (k + 1) * (k + 1));
  EXPECT(answer() == 42);
}
#endif

}  // namespace

int main() {
  manual_seed(0);
  for (const int n : {3, 17, 60}) solve_beside_eigen(n);
#ifdef ASMJIT_STATIC
  compile_beside_asmjit();
#endif
}
