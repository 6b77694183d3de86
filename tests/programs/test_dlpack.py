"""DLPack in both directions, against NumPy's own."""

import weakref

import numpy as np
import probe
import pytest
from arrays import DTYPES, assert_same, layouts


class Kept:
    """The tensor that the probe keeps, as a DLPack producer."""

    def __init__(self, moves: bool = False) -> None:
        self.moves = moves

    def __dlpack__(self, **_: object) -> object:
        return probe.export_kept(self.moves)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def send(array: np.ndarray, give_up: bool, copy: bool | None = None) -> None:
    probe.import_kept(array.__dlpack__(max_version=(1, 0), copy=copy), give_up)


@pytest.mark.parametrize("give_up", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_layout_crosses_both_ways(dtype: type, give_up: bool) -> None:
    for array in layouts(dtype):
        send(array, give_up)
        assert_same(probe.kept(), array)
        assert_same(np.from_dlpack(Kept()), array)


def test_a_shared_export_is_read_only_and_outlives_its_tensor() -> None:
    probe.keep(None)
    before = probe.live_bytes()
    probe.keep(np.arange(1000.0))
    lent = np.from_dlpack(Kept())
    assert lent.ctypes.data == probe.kept_address()
    assert not lent.flags.writeable
    probe.add_to_kept(1)
    assert np.from_dlpack(Kept(moves=True)).flags.writeable
    assert_same(lent, np.arange(1000.0))
    del lent
    assert probe.live_bytes() == before


def test_an_import_copies_and_lets_go_at_once() -> None:
    array = np.ones(3)
    alive = weakref.ref(array)
    send(array, give_up=False)
    array[0] = 5
    del array
    assert alive() is None
    assert probe.kept().tolist() == [1, 1, 1]


def test_memory_that_is_given_up_is_kept_and_never_written() -> None:
    array = np.ones(3)
    send(array, give_up=True)
    assert probe.kept_address() == array.ctypes.data
    probe.add_to_kept(1)
    assert array.tolist() == [1, 1, 1]
    send(array, give_up=True)
    alive = weakref.ref(array)
    del array
    assert not np.from_dlpack(Kept(moves=False)).flags.writeable
    assert alive() is not None
    probe.keep(None)
    assert alive() is None


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"), [([2], "c8", "type code 5"), ([1] * 9, "f4", "at most 8 axes")]
)
def test_a_refusal_names_its_cause_and_lets_go(shape: list[int], dtype: str, cause: str) -> None:
    array = np.ones(shape, dtype)
    alive = weakref.ref(array)
    with pytest.raises(RuntimeError, match=f"from_dlpack: .*{cause}"):
        send(array, give_up=True)
    del array
    assert alive() is None
