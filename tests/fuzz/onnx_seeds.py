"""Writes ONNX's small node tests to a folder, so that the fuzzer starts from every operator.

usage: python onnx_seeds.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

LARGEST = 4096  # libFuzzer makes no longer inputs unless a seed is longer.


def main(folder: Path) -> None:
    for case in load_model_tests(kind="node"):
        # Inputs become part of the file, where the fuzzer can change them.
        graph = case.model.graph
        for info, value in zip(list(graph.input), case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
                graph.input.remove(info)
        if case.model.ByteSize() <= LARGEST:
            (folder / case.name).write_bytes(case.model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
