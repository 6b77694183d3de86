// CasADi's scalar graphs, on its virtual machine and as C that it generates and gives to gcc.
#include <casadi/casadi.hpp>

#include "problems.h"

using namespace peer;
using casadi::SX;

/// A function of one vector, called through buffers that are allocated once.
class Call {
 public:
  Call(const std::string& name, const SX& x, const std::vector<SX>& results, bool generates) {
    const double start = Harness::now();
    const casadi::Dict gcc{{"flags", std::vector<std::string>{"-O3", "-march=native"}}};
    const casadi::Dict jit{{"jit", true}, {"compiler", "shell"}, {"jit_options", gcc}};
    f_ = casadi::Function(name, {x}, results, generates ? jit : casadi::Dict{});
    std::fprintf(stderr, "%s: built in %.1f ms\n", name.c_str(), 1e3 * (Harness::now() - start));
    in_.resize(f_.sz_arg());
    out_.resize(f_.sz_res() + 1);
    integers_.resize(f_.sz_iw());
    work_.resize(f_.sz_w());
    memory_ = f_.checkout();
  }
  ~Call() { f_.release(memory_); }

  double operator()(const double* x, double* second = nullptr) {
    double first = 0;
    in_[0] = x;
    out_[0] = &first;
    out_[1] = second;
    f_(in_.data(), out_.data(), integers_.data(), work_.data(), memory_);
    return first;
  }

 private:
  casadi::Function f_;
  std::vector<const double*> in_;
  std::vector<double*> out_;
  std::vector<casadi_int> integers_;
  Vector work_;
  int memory_;
};

int main(int argc, char** argv) {
  Harness harness(argc, argv);
  for (const bool generates : {false, true}) {
    const std::string name = generates ? "casadi-c" : "casadi-vm";
    if (harness.wants(scalar_chain, name)) {
      const SX x = SX::sym("x");
      Call slope("slope", x, {gradient(chain(x), x)}, generates);
      const double half = 0.5;
      harness.measure(scalar_chain, name, [&] { return slope(&half); });
    }
    if (harness.wants(armijo, name)) {
      const SX x = SX::sym("x", 100), f = rosenbrock(vertsplit(x).data(), 100);
      Call with_gradient("both", x, {f, gradient(f, x)}, generates),
          value("value", x, {f}, generates);
      const Vector start = rosenbrock_start(100);
      harness.measure(armijo, name, [&] { return descend(start, with_gradient, value); });
    }
  }
  return harness.status();
}
