"""NumPy arrays in every dtype and layout."""

import numpy as np

DTYPES = [np.bool_, np.uint8, np.int32, np.int64, np.float32, np.float64]


def layouts(dtype: type) -> list[np.ndarray]:
    cube = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    views = [cube.T, cube[:, ::-2, 1:], cube[:, :0], cube[1, 1, 1:2], cube[1, 1, 1, ...]]
    return [cube, np.asfortranarray(cube), np.broadcast_to(cube[0, 0], (2, 4)), *views]


def assert_same(got: np.ndarray, wanted: np.ndarray) -> None:
    assert type(got) is np.ndarray
    assert got.dtype.type is wanted.dtype.type
    np.testing.assert_array_equal(got, wanted, strict=True)
