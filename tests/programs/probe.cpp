// A Python extension that shows test_numpy.py what the type caster and DLPack do.
#include <pybind11/stl.h>
#include <reel/pybind11.h>
#include <reel/reel.h>

#ifdef REEL_HAS_DLPACK
#include <reel/dlpack.h>
#endif

namespace py = pybind11;
using namespace reel;

namespace {

Tensor kept;

uintptr_t address_of(const Tensor& x) {
  return reinterpret_cast<uintptr_t>(detail::exposed_layout("address", x).data);
}

#ifdef REEL_HAS_DLPACK
// Python's protocol: whoever takes the tensor out of a capsule renames that.
void add_dlpack(py::module_& module) {
  using Managed = DLManagedTensorVersioned;
  static constexpr const char* fresh = "dltensor_versioned";
  module.def("export_kept", [](bool moves) {
    return py::capsule(to_dlpack(moves ? std::move(kept) : kept, {.lend = true}), fresh,
                       [](PyObject* capsule) {
                         if (!PyCapsule_IsValid(capsule, fresh)) return;
                         auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh));
                         unused->deleter(unused);
                       });
  });
  module.def("import_kept", [](py::capsule capsule, bool give_up) {
    auto* managed = capsule.get_pointer<Managed>();
    capsule.set_name("used_dltensor_versioned");
    kept = from_dlpack(managed, {.give_up = give_up});
  });
}
#endif

}  // namespace

PYBIND11_MODULE(probe, module) {
  module.def("same", [](Tensor x) { return x; });
  module.def("strictly_same", [](Tensor x) { return x; }, py::arg().noconvert());
  module.def("describe", [](const Tensor& x) {
    const Shape shape = x.shape();
    return std::tuple(std::vector(shape.begin(), shape.end()), x.ndim(), x.numel());
  });
  module.def("is_defined", [](const Tensor& x) { return x.defined(); });
  module.def("keep", [](const Tensor& x) { kept = x; });
  module.def("kept", [] { return kept; });
  module.def("kept_address", [] { return address_of(kept); });
  module.def("add_to_kept", [](int amount) { kept += amount; });
  module.def("turn_kept", [] { kept = flip(transpose(kept), 0); });
  module.def("repeated", [](const Tensor& x) { return expand(x + 0, {3, x.size(0)}); });
  module.def("live_bytes", [] { return stats().live_bytes; });
#ifdef REEL_HAS_DLPACK
  add_dlpack(module);
#endif
}
