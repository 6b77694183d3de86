"""Loads the onnx package's node tests, and graphs that ONNX Runtime judges."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from programs import output
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Arrays = dict[str, np.ndarray]
HELD = {np.dtype(name) for name in "bool uint8 int32 int64 float16 float32 float64".split()}
MANUAL = Path(__file__).parents[2] / "docs/onnx.md"
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return RANDOM.normal(size=shape).astype(np.float32)


def write(folder: Path, model: onnx.ModelProto, inputs: Arrays) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    save_file(
        {name: x.copy(order="C") for name, x in inputs.items()}, folder / "inputs.safetensors"
    )
    return folder


def error_in(folder: Path) -> str:
    return (folder / "error.txt").read_text() if (folder / "error.txt").exists() else ""


def compare(folder: Path, wanted: Arrays, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    assert not error_in(folder), error_in(folder)
    for mode in ("eager", "compiled"):
        results = load_file(folder / f"{mode}.safetensors")
        for name, want in wanted.items():
            got = results[name]
            is_half = want.dtype == np.float16  # reel computes in f32, and rounds nothing
            assert (got.shape, got.dtype) == (want.shape, np.float32 if is_half else want.dtype)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol, 2e-3 if is_half else atol)
            else:
                np.testing.assert_array_equal(got, want)


def check(folder: Path, model: onnx.ModelProto, inputs: Arrays) -> None:
    """reel must agree with ONNX Runtime, and compile."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [each.name for each in model.graph.output]
    output("reel-run-onnx", write(folder, model, inputs))
    compare(folder, dict(zip(names, session.run(None, inputs), strict=True)))
    with safe_open(folder / "compiled.safetensors", "np") as file:
        assert "eagerly" not in file.metadata()["explain"]


def model_of(text: str, weights: Arrays | None = None, opset: int = 18) -> onnx.ModelProto:
    header = f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def refusal(folder: Path, model: onnx.ModelProto, inputs: Arrays | None = None) -> str:
    output("reel-run-onnx", write(folder, model, inputs or {}))
    return error_in(folder)


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)


def as_array(value: object) -> object:
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def named(infos: Sequence[onnx.ValueInfoProto], values: Sequence[Any]) -> Arrays:
    return {info.name: as_array(value) for info, value in zip(infos, values, strict=True)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from making the tests' data
def test_node_tests(tmp_path: Path) -> None:
    """Each test whose operators the manual lists, and whose dtypes reel has."""
    section = MANUAL.read_text().split("## Operators")[1].split("\n\n")[2]
    listed = set(re.findall(r"\w+", section))
    cases = {}
    for case in load_model_tests(kind="node"):
        graph = case.model.graph
        if not {node.op_type for node in nodes_in(graph)} <= listed:
            continue
        given, wanted = case.data_sets[0]
        inputs, outputs = named(graph.input, given), named(graph.output, wanted)
        arrays = [*inputs.values(), *outputs.values()]
        if all(isinstance(x, np.ndarray) and x.dtype in HELD for x in arrays):
            cases[case.name] = (write(tmp_path / case.name, case.model, inputs), outputs, case)
    output("reel-run-onnx", *(folder for folder, _, _ in cases.values()))
    failed = {}
    for name, (folder, outputs, case) in cases.items():
        # A transform's rounding is relative to its largest element, which is 450 in these.
        atol = 2e-5 if name.startswith("test_dft") else 1e-6
        try:
            compare(folder, outputs, case.rtol, max(case.atol, atol))
        except AssertionError as error:
            failed[name] = str(error)[:400]
    print(f"{len(cases) - len(failed)} of {len(cases)} node tests pass")
    # These hold the draws of NumPy's generator.
    random = {f"test_training_dropout{form}" for form in ("", "_mask", "_default", "_default_mask")}
    random |= {f"test_bernoulli{form}_expanded" for form in ("", "_double", "_seed")}
    assert "Scan before opset 9" in failed.pop("test_scan_sum")
    for name in [name for name in cases if re.match("test_gridsample_(bicubic|volumetric)", name)]:
        assert re.search("mode must be one of|must have rank 4", failed.pop(name))
    # This one counts what hangs over the end as padding, where ONNX Runtime and PyTorch do not.
    del failed["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    assert {name: failed[name] for name in failed.keys() - random} == {}
    assert len(cases) > 1450
    if "REEL_NODE_TESTS" in os.environ:
        assert set(Path(os.environ["REEL_NODE_TESTS"]).read_text().split()) <= cases.keys()


def single(op: str, x: np.ndarray, weights: Arrays, **attributes: object) -> onnx.ModelProto:
    names = ["" if name.startswith("_") else name for name in weights]
    node = helper.make_node(op, ["x", *names], ["y"], **attributes)
    graph = helper.make_graph(
        [node],
        "single",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(weights[name], name) for name in names if name],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


LEFT_OUT = np.zeros(0)
NEIGHBOURS: list[tuple[str, np.ndarray, Arrays, dict[str, Any]]] = [
    ("Conv", floats(2, 4, 5, 6, 4), {"w": floats(6, 2, 2, 3, 2), "b": floats(6)},
     {"group": 2, "pads": [1, 0, 1, 0, 2, 1], "strides": [2, 1, 1], "dilations": [2, 1, 1]}),
    ("Conv", floats(2, 3, 8), {"w": floats(2, 3, 4)}, {"auto_pad": "SAME_LOWER", "strides": [3]}),
    ("ConvTranspose", floats(2, 4, 3, 3, 2), {"w": floats(4, 1, 2, 3, 2), "b": floats(2)},
     {"group": 2, "pads": [1, 0, 0, 0, 2, 1], "strides": [2, 2, 1], "output_padding": [1, 0, 0]}),
    ("ConvTranspose", floats(1, 2, 5), {"w": floats(2, 3, 3)},
     {"auto_pad": "SAME_LOWER", "strides": [2]}),
    ("MaxPool", floats(2, 3, 7, 8), {},
     {"kernel_shape": [3, 3], "pads": [0, 2, 1, 2], "strides": [2, 3], "ceil_mode": 1}),
    ("AveragePool", floats(2, 3, 7, 8), {},
     {"kernel_shape": [3, 2], "pads": [0, 1, 2, 0], "strides": [2, 3], "count_include_pad": 1}),
    ("Resize", floats(1, 2, 10, 7), {"_roi": LEFT_OUT, "s": np.float32([1, 1, 0.7, 1.9])},
     {"mode": "linear"}),
    ("Resize", floats(1, 2, 6, 9),
     {"_roi": LEFT_OUT, "_s": LEFT_OUT, "n": np.int64([1, 2, 14, 21])},
     {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
    ("Pad", floats(3, 4), {"p": np.int64([2, -1, 1, 2])}, {"mode": "reflect"}),
    ("Slice", floats(5, 4), {"a": np.int64([-9, 9]), "b": np.int64([-(2**63), -(2**63)]),
                             "c": np.int64([0, 1]), "d": np.int64([-1, -3])}, {}),
    ("Div", np.int64([7, -7, 7, -7, 6]), {"b": np.int64([2, 2, -2, -2, -3])}, {}),
    ("Gather", floats(3, 4, 2), {"i": np.int32([[-1, 0], [2, -4]])}, {"axis": 1}),
    ("GRU", floats(4, 3, 2), {"w": floats(2, 9, 2), "r": floats(2, 9, 3), "b": floats(2, 18),
                              "n": np.int32([4, 1, 3])},
     {"hidden_size": 3, "direction": "bidirectional", "clip": 0.8}),
    ("LSTM", floats(4, 3, 2), {"w": floats(1, 12, 2), "r": floats(1, 12, 3), "_b": LEFT_OUT,
                               "n": np.int32([2, 4, 3])},
     {"hidden_size": 3, "direction": "reverse", "activations": ["Sigmoid", "Relu", "Tanh"]}),
    ("Resize", floats(1, 1, 5, 5), {"_roi": LEFT_OUT, "s": np.float32([1, 1, 1.5, 0.5])},
     {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
    ("AveragePool", floats(1, 1, 8, 8, 8), {},
     {"kernel_shape": [3, 3, 3], "dilations": [2, 2, 2], "strides": [2, 2, 2], "ceil_mode": 1,
      "count_include_pad": 1}),
    ("Pad", np.int64([1]), {"p": np.int64([0, 1]), "v": np.array(2**62 + 1)}, {}),
    ("Pow", np.float32([-1, 1]), {"n": np.int64([2**24 + 1])}, {}),
    ("Mod", np.int32([-(2**31), 7, -7]), {"b": np.int32([3, -3, 3])}, {"fmod": 1}),
    ("Add", np.uint8([200, 3]), {"b": np.uint8([100, 4])}, {}),
    ("BatchNormalization", floats(5), {name: np.float32([0.7]) for name in "sbmv"}, {}),
]  # fmt: skip


@pytest.mark.parametrize("case", NEIGHBOURS, ids=lambda case: case[0])
def test_what_the_node_tests_leave_out(
    tmp_path: Path, case: tuple[str, np.ndarray, Arrays, dict[str, Any]]
) -> None:
    op, x, weights, attributes = case
    check(tmp_path, single(op, x, weights, **attributes), {"x": x})


@pytest.mark.parametrize("narrow", ["INT8", "INT16", "UINT16", "UINT32", "FLOAT16", "BFLOAT16"])
def test_a_cast_takes_the_values_of_a_type_that_reel_lacks(tmp_path: Path, narrow: str) -> None:
    kind = TensorProto.DataType.Value(narrow)
    is_real = "FLOAT" in narrow
    x = np.float32([1.0004, 2049, 1e-7, -7e4]) if is_real else np.int64([200, -3, 70000, 2**33 + 1])
    own, code = ("float", 1) if is_real else ("int64", 7)
    model = model_of(
        f"main ({own}[4] x) => ({own}[4] y) {{ n = Cast<to = {kind}>(x) y = Cast<to = {code}>(n) }}"
    )
    output("reel-run-onnx", write(tmp_path, model, {"x": x}))
    with np.errstate(over="ignore"):
        wanted = x.astype(helper.tensor_dtype_to_np_dtype(kind)).astype(x.dtype)
    compare(tmp_path, {"y": wanted}, rtol=0, atol=0)


def test_an_input_may_replace_its_default(tmp_path: Path) -> None:
    model = model_of(
        "main (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", {"w": floats(2)}
    )
    check(tmp_path / "default", model, {"x": floats(2)})
    inputs = {"x": np.float32([1, 2]), "w": np.float32([5, 6])}
    output("reel-run-onnx", write(tmp_path / "given", model, inputs))
    assert load_file(tmp_path / "given/eager.safetensors")["y"].tolist() == [6, 8]


def test_a_scaler_subtracts_before_it_rounds(tmp_path: Path) -> None:
    model = model_of("""main (double[1, 1] x) => (float[1, 1] y) {
        y = ai.onnx.ml.Scaler<offset = [1e9], scale = [2.0]>(x) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    check(tmp_path, model, {"x": np.float64([[1e9 + 1]])})


def test_the_index_of_a_maximum_is_never_in_the_padding(tmp_path: Path) -> None:
    model = model_of("""main (float[1, 1, 2] x) => (float[1, 1, 3] y, int64[1, 1, 3] at) {
        y, at = MaxPool<kernel_shape = [2], pads = [1, 1]>(x) }""")
    output("reel-run-onnx", write(tmp_path, model, {"x": np.float32([[[-np.inf, 1]]])}))
    compare(tmp_path, {"at": np.int64([[[0, 1, 1]]])})


def test_a_node_needs_the_name_of_an_operator(tmp_path: Path) -> None:
    model = model_of("main (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].op_type = ""
    assert "names no operator" in refusal(tmp_path, model)
    model.graph.node[0].op_type = "\x1b]0;title\x07"
    assert "\\x1b]0;title\\x07" in refusal(tmp_path, model)


def test_functions_take_attributes_and_call_each_other(tmp_path: Path) -> None:
    model = model_of("""
        main (float[N, 3] x) => (float[N, 3] y) { a = my.Twice<slope = 0.5>(x) y = my.Leak(a) }
        <domain: "my", opset_import: ["": 18, "my": 1]>
        Twice <slope> (x) => (y) { a = my.Leak<s: float = @slope>(x) y = Add(a, a) }
        <domain: "my", opset_import: ["": 18]>
        Leak <s: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @s>(x) }""")
    check(tmp_path, model, {"x": floats(4, 3)})


@pytest.mark.parametrize("rows", [1, 3])
def test_a_branch_on_a_shape_compiles(tmp_path: Path, rows: int) -> None:
    model = model_of(
        """main (float[N, 3] x) => (float[N, 3] y) {
            n = Shape<end = 1>(x) one = Constant<value_ints = [1]>() is_one = Equal(n, one)
            y = If(is_one) <then_branch = a () => (float[N, 3] t) { t = Neg(x) },
                            else_branch = b () => (float[N, 3] e) { e = Mul(x, w) }> }""",
        {"w": floats(3)},
    )
    check(tmp_path, model, {"x": floats(rows, 3)})


def test_spelled_out_layers_keep_their_results(tmp_path: Path) -> None:
    numbers = {"two": 2, "eps": 0.1, "root": 2**0.5, "one": 1, "half": 0.5}
    weights = {name: np.array(value, np.float32) for name, value in numbers.items()}
    model = model_of(
        """main (float[N, 2, 4] x) => (float[N, 2, 4] y, float[N, 2, 4] c) {
            m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) p = Pow(c, two)
            v = ReduceMean<axes = [-1]>(p) ve = Add(v, eps) s = Sqrt(ve) n = Div(c, s)
            g = Mul(n, gain) h = Add(g, shift) l = MatMul(h, w) a = Add(b, l)
            d = Div(a, root) e = Erf(d) f = Add(e, one) t = Mul(a, f) y = Mul(t, half) }""",
        weights | {"gain": floats(4), "shift": floats(1), "w": floats(4, 4), "b": floats(4)},
        opset=13,
    )
    check(tmp_path, model, {"x": floats(3, 2, 4)})


def test_weights_are_told_by_their_use(tmp_path: Path) -> None:
    weights = {name: np.abs(floats(2)) for name in ("gain", "bias", "m", "v", "std", "unused")}
    weights |= {name: np.array(0.5, np.float32) for name in ("low", "scale")}
    weights |= {"w": floats(2, 1), "intercept": floats(1, 1), "mask": np.float32([0, -np.inf])}
    model = model_of(
        """main (float[N, 2] x) => (float[N, 1] y) {
            tied = Identity(gain) a = Div(x, std) b = BatchNormalization(a, gain, bias, m, v)
            c = Add(b, mask) d = Clip(c, low) e = Mul(d, scale) f = Mul(e, tied)
            g = MatMul(f, w) y = Add(g, intercept) }""",
        weights,
    )
    check(tmp_path, model, {"x": floats(3, 2)})
    with safe_open(tmp_path / "eager.safetensors", "np") as file:
        assert file.metadata() == dict.fromkeys(("m", "v", "std"), "buffer") | dict.fromkeys(
            ("gain", "tied", "bias", "w", "intercept"), "parameter"
        )


def test_all_that_is_unsupported_is_listed_at_once(tmp_path: Path) -> None:
    model = model_of(
        """main (float[2] x) => (float[2] y) {
            a = Hardmax(x) b = my.Unknown(a) c = Relu<slope = 2>(b) d = Cast<to = 8>(c)
            y = If(d) <then_branch = t () => (float[2] e) { e = Shrink(x) },
                       else_branch = f () => (float[2] g) { g = Hardmax(x) }> }"""
    )
    assert refusal(tmp_path, model).endswith(
        "Hardmax, Relu with slope, Shrink, my.Unknown, tensors of STRING"
    )


def test_limits_of_nesting_and_of_size(tmp_path: Path) -> None:
    main = "main (float[2] x) => (float[2] y) { y = my.F0(x) }"
    head = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    endless = model_of(f"{main} {head} F0 (x) => (y) {{ y = my.F0(x) }}")
    assert "nest over 32 deep" in refusal(tmp_path, endless)
    doubling = "".join(
        f"{head} F{k} (x) => (y) {{ a = my.F{k + 1}(x) y = my.F{k + 1}(a) }}" for k in range(28)
    )
    huge = model_of(f"{main} {doubling} {head} F28 (x) => (y) {{ y = Neg(x) }}")
    assert "too large once its functions are inlined" in refusal(tmp_path, huge)
    huge.functions[-1].node[0].name = "n" * 10_000
    assert "too large once its functions are inlined" in refusal(tmp_path, huge)


@pytest.mark.parametrize(
    "node",
    [
        "y = Squeeze(x, many)",
        "y = Resize(x, , many)",
        "s = SplitToSequence(many) n = SequenceLength(s) y = Expand(x, n)",
    ],
)
def test_a_broadcast_number_makes_no_endless_list(tmp_path: Path, node: str) -> None:
    text = f"main (float[2] x) => (float[2] y) {{ many = Expand(one, length) {node} }}"
    one = np.ones(1, np.float32 if "Resize" in node else np.int64)
    model = model_of(text, {"one": one, "length": np.array([2**50])})
    assert "the limit is" in refusal(tmp_path, model, {"x": floats(2)})


def external(location: str, **more: str) -> onnx.ModelProto:
    model = model_of("main (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=TensorProto.FLOAT16)
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **more}.items():
        weight.external_data.add(key=key, value=value)
    return model


def test_external_data_lies_in_the_folder_or_below(tmp_path: Path) -> None:
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    for place in (folder / "parts", tmp_path):
        (place / "w.bin").write_bytes(np.float16([9, 1.5, -2]).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    x = {"x": np.float32([1, 1])}
    output("reel-run-onnx", write(folder, external("parts/w.bin", offset="2"), x))
    compare(folder, {"y": np.float32([2.5, -1])})
    for outside in ("../w.bin", "parts/../../w.bin", str(tmp_path / "w.bin"), "link.bin"):
        assert "must lie in the model's folder" in refusal(folder, external(outside))
    assert "is no file" in refusal(folder, external("lost.bin"))
    assert "truncated" in refusal(folder, external("parts/w.bin", offset="4"))
    assert "no count of bytes" in refusal(folder, external("parts/w.bin", offset="-1"))
    assert "needs 4 bytes, got 6" in refusal(folder, external("parts/w.bin", length="6"))
