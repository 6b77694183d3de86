"""The pybind11 type caster, from Python."""

import numpy as np
import numpy_extension
import probe
import pytest
from arrays import DTYPES, assert_same, layouts


def test_the_example_fits_a_line() -> None:
    x = np.arange(5.0)
    np.testing.assert_allclose(numpy_extension.fit_line(x, 2 * x + 1), [2, 1])


def test_rank_0_one_element_empty_and_undefined_all_differ() -> None:
    assert probe.describe(np.array(5)) == ([], 0, 1)
    assert probe.describe(np.array([4])) == ([1], 1, 1)
    assert probe.describe(np.array([])) == ([0], 1, 0)
    assert not probe.is_defined(None)
    assert probe.same(None) is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout_returns_the_same(dtype: type) -> None:
    for array in layouts(dtype):
        assert_same(probe.strictly_same(array), array)
        assert_same(probe.same(array.astype(array.dtype.newbyteorder())), array)
    assert_same(probe.strictly_same(dtype(1)), np.array(1, dtype))


def test_other_inputs_convert_without_loss_or_are_refused() -> None:
    for narrow, wide in [("i1", "i4"), ("u2", "i4"), ("u4", "i8"), ("f2", "f4")]:
        assert_same(probe.same(np.array([1, 127], narrow)), np.array([1, 127], wide))
    assert_same(probe.same([[1.5, 2]]), np.array([[1.5, 2]]))
    assert_same(probe.same(3), np.array(3))
    assert_same(probe.same(np.array([(1, 2.5), (3, 4.5)], "u1,f8")["f1"]), np.array([2.5, 4.5]))
    assert probe.same(np.array([0, 7], "u1").view(bool)).view("u1").tolist() == [0, 1]
    for wrong in ["text", np.array([1j]), np.array([2**63], "u8"), [[1], [2, 3]], object()]:
        with pytest.raises(TypeError):
            probe.same(wrong)
    with pytest.raises(TypeError):
        probe.strictly_same([1.0])
    with pytest.raises(RuntimeError, match="at most 8 axes"):
        probe.same(np.zeros([1] * 9))


def test_an_argument_is_a_value() -> None:
    array = np.ones(3)
    probe.keep(array)
    array[0] = 5
    probe.add_to_kept(1)
    assert probe.kept().tolist() == [2, 2, 2]
    assert array.tolist() == [5, 1, 1]


def test_a_shared_result_is_no_copy_and_never_changes() -> None:
    array = np.arange(6.0).reshape(2, 3)
    probe.keep(array)
    probe.turn_kept()
    result = probe.kept()
    assert result.ctypes.data == probe.kept_address()
    assert isinstance(result.base, memoryview)
    with pytest.raises(ValueError, match="WRITEABLE"):
        result.setflags(write=True)
    probe.add_to_kept(1)
    probe.keep(None)
    assert_same(result, array.T[::-1])


def test_a_result_of_its_own_is_writable_and_is_freed() -> None:
    before = probe.live_bytes()
    result = probe.same(np.zeros(100_000))
    result[0] = 1
    assert probe.live_bytes() == before + 800_000
    del result
    assert probe.live_bytes() == before
    assert not probe.repeated(np.ones(2)).flags.writeable
