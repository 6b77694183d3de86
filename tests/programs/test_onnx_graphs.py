"""Loops, sequences, quantized tensors and scikit-learn's operators, beside ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from programs import output
from safetensors import safe_open
from test_onnx_import import RANDOM, Arrays, check, compare, floats, model_of, refusal, write


def agrees(folder: Path, model: onnx.ModelProto, inputs: Arrays) -> None:
    """For a model that need not compile."""
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    output("reel-run-onnx", write(folder, model, inputs))
    compare(folder, dict(zip([each.name for each in model.graph.output], results, strict=True)))


def test_sequences_pass_through_a_loop(tmp_path: Path) -> None:
    model = model_of(
        """main (float[3, 2] x) => (float[?, ?] y, float[?] last, int64 n) {
            rows = SplitToSequence<keepdims = 0>(x) count = SequenceLength(rows)
            none = SequenceEmpty()
            all = Loop(count, , none) <body = round (int64 i, bool go, seq(float[2]) kept)
                    => (bool on, seq(float[2]) more) {
                on = Identity(go) row = SequenceAt(rows, i) t = Tanh(row)
                more = SequenceInsert(kept, t, zero) }>
            fewer = SequenceErase(all) n = SequenceLength(fewer)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
            two = SequenceConstruct(x, x) both = ConcatFromSequence<axis = 0>(two)
            last = Gather(both, back) }""",
        {"zero": np.array(0), "back": np.array(-1)},
    )
    check(tmp_path, model, {"x": floats(3, 2)})


@pytest.mark.parametrize("start", [1, 30, 200])
def test_a_loop_ends_on_its_values(tmp_path: Path, start: int) -> None:
    model = model_of("""main (float x) => (float y, float[?] path) {
        limit = Constant<value_float = 100.0>() first = Less(x, limit)
        y, path = Loop("", first, x) <body = round (int64 i, bool go, float v)
                => (bool on, float next, float seen) {
            next = Add(v, v) seen = Identity(v) on = Less(next, limit) }> }""")
    agrees(tmp_path, model, {"x": np.array(start, np.float32)})


def test_what_a_sequence_cannot_do(tmp_path: Path) -> None:
    main, x = "main (float[2] x) => ", {"x": floats(2)}
    listed = model_of(main + "(seq(float[2]) s) { s = SequenceConstruct(x) }")
    assert "outputs that are sequences" in refusal(tmp_path, listed)
    past = model_of(
        main + "(float[2] y) { s = SequenceConstruct(x) y = SequenceAt(s, i) }", {"i": np.array(1)}
    )
    assert "position 1 is out of range for a sequence of 1" in refusal(tmp_path, past, x)
    added = model_of(main + "(float[2] y) { s = SequenceConstruct(x) y = Add(x, s) }")
    assert "input 1 is a sequence" in refusal(tmp_path, added, x)


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_quantized_layers(tmp_path: Path, kind: type[np.integer]) -> None:
    limits = np.iinfo(kind)
    weights = {
        "s": np.array(0.01, np.float32),
        "z": np.array(limits.min + 100, kind),
        "w": RANDOM.integers(-60, 60, (4, 3, 3, 3)).astype(np.int8),
        "ws": np.float32([0.001, 0.002, 0.004, 0.003]),
        "wz": np.zeros(4, np.int8),
        "b": np.int32([100, -2000, 0, 7]),
        "m": RANDOM.integers(-60, 60, (5, 4)).astype(np.int8),
    }
    model = model_of(
        """main (float[2, 3, 5, 5] x) => (float[2, 3, 5, 5] same, float[2, 4, 5, 5] y,
                float[2, 4, 5, 4] p, int32[2, 3, 5, 4] sums, float scale) {
            q = QuantizeLinear(x, s, z) same = DequantizeLinear(q, s, z)
            c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, s, z, b)
            y = DequantizeLinear(c, s, z)
            r = QLinearMatMul(c, s, z, m, ws, wz, s, z) p = DequantizeLinear(r, s, z)
            d, scale, dz = DynamicQuantizeLinear(x) sums = MatMulInteger(d, m, dz, wz) }""",
        weights,
    )
    check(tmp_path, model, {"x": floats(2, 3, 5, 5)})


def test_unsigned_bits_are_flipped_within_their_type(tmp_path: Path) -> None:
    model = model_of("""main (int64[2] x) => (int64[2] y) {
        n = Cast<to = 4>(x) i = Identity(n) f = BitwiseNot(i) y = Cast<to = 7>(f) }""")
    check(tmp_path, model, {"x": np.int64([0, 300])})


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_a_pipeline_of_scikit_learn(tmp_path: Path, norm: str) -> None:
    def node(op: str, inputs: str, outputs: str, **attributes: object) -> onnx.NodeProto:
        return helper.make_node(op, [inputs], outputs.split(), op, None, "ai.onnx.ml", **attributes)

    model = model_of("main (float[?, 3] x) => (float[?, 2] y, int64[?] label, float[?, 2] p) {}")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    linear = {"coefficients": floats(6).tolist(), "intercepts": floats(2).tolist()}
    model.graph.node.extend([
        node("Imputer", "x", "i", imputed_value_floats=[1.0, 2.0, 3.0],
             replaced_value_float=np.nan),
        node("Normalizer", "i", "n", norm=norm),
        node("LinearRegressor", "n", "y", targets=2, **linear),
        node("LinearClassifier", "n", "label p", classlabels_ints=[7, 9], post_transform="SOFTMAX",
             **linear),
    ])  # fmt: skip
    x = floats(20, 3)
    x[0], x[1, 1] = 0, np.nan
    check(tmp_path, model, {"x": x})
    with safe_open(tmp_path / "eager.safetensors", "np") as file:
        assert file.metadata()["LinearClassifier.coefficients"] == "parameter"


@pytest.mark.parametrize("mask", [(2, 1, 1, 16), (3, 2, 2, 16, 16)], ids=["fits", "widens"])
def test_spelled_out_attention_keeps_its_results(tmp_path: Path, mask: tuple[int, ...]) -> None:
    sizes = ", ".join("?" * len(mask))
    model = model_of(
        f"""main (float[2, 2, 16, 4] x, float[{sizes}] mask) => (float[{sizes}] y) {{
            k = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, k)
            two = Constant<value_float = 2.0>()
            d = Div(s, two) a = Add(d, mask) w = Softmax(a) nan = IsNaN(w)
            zero = Constant<value_float = 0.0>() c = Where(nan, zero, w) y = MatMul(c, x) }}"""
    )
    hidden = np.where(floats(*mask) > 0, -np.inf, 0).astype(np.float32)
    hidden[0] = -np.inf
    check(tmp_path, model, {"x": floats(2, 2, 16, 4), "mask": hidden})
    with safe_open(tmp_path / "compiled.safetensors", "np") as file:
        assert ("attention" in file.metadata()["explain"]) == (len(mask) == 4)


def test_large_tensors_are_read_from_their_place_in_the_file(tmp_path: Path) -> None:
    raw, listed, constant = floats(3, 5000)
    model = model_of("main (float[5000] x) => (float[5000] y) { y = Sum(x, a, b, c) }", {"a": raw})
    model.graph.initializer.append(helper.make_tensor("b", 1, [5000], listed))
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(constant))
    )
    check(tmp_path, model, {"x": floats(5000)})
    file = tmp_path / "model.onnx"
    file.write_bytes(file.read_bytes()[:30000])
    output("reel-run-onnx", tmp_path)
    assert "it is truncated" in (tmp_path / "error.txt").read_text()
