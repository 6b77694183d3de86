"""Times all-MiniLM-L6-v2, which it downloads, in reel and in ONNX Runtime in turn, on one thread.

usage: python bench/minilm.py build/bin/reel-onnx-bench
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

ROUNDS = 5


def peer_microseconds(
    session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]
) -> float:
    times = []
    end = time.perf_counter() + 1
    while (start := time.perf_counter()) < end:
        session.run(None, inputs)
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    print(
        "| Tokens | reel-compiled | onnxruntime | onnxruntime ÷ reel |\n| --- | --- | --- | --- |"
    )
    for tokens in (16, 128):
        ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "inputs.safetensors"
            save_file(inputs, file)
            rounds = [
                (
                    float(subprocess.check_output([sys.argv[1], model, file])),
                    peer_microseconds(session, inputs),
                )
                for _ in range(ROUNDS)
            ]
        own, peer = map(min, zip(*rounds, strict=True))
        print(f"| {tokens} | {own:,.0f} | {peer:,.0f} | {peer / own:.2f} |")


if __name__ == "__main__":
    main()
