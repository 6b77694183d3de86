"""Exports MobileNetV2 and Whisper-tiny's encoder, and prints reel's peak memory on them.

usage: python bench/memory.py build/bin/reel-memory FOLDER
It needs torch, torchvision, onnxscript and transformers, and keeps the models in FOLDER.
"""

import subprocess
import sys
from pathlib import Path

JOBS = [
    ("whisper", "load"),
    ("mobilenet", "head"),
    ("mobilenet", "head-compiled"),
    ("whisper", "train"),
    ("whisper", "train-compiled"),
]


def export(folder: Path) -> None:
    import torch
    import torchvision
    import transformers

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    for name, model, example in [
        ("mobilenet", torchvision.models.mobilenet_v2(), torch.randn(8, 3, 224, 224)),
        ("whisper", encoder, torch.randn(1, 80, 3000)),
    ]:
        path = folder / f"{name}.onnx"
        torch.onnx.export(model.eval(), (example,), path, dynamo=True, external_data=False)


def main() -> None:
    program, folder = sys.argv[1], Path(sys.argv[2])
    if not (folder / "whisper.onnx").exists():
        folder.mkdir(exist_ok=True)
        export(folder)
    print("| Model | File, MB | Job | Peak, MB |\n| --- | --- | --- | --- |")
    for name, job in JOBS:
        path = folder / f"{name}.onnx"
        peak = float(subprocess.check_output([program, job, path]))
        print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {job} | {peak:.0f} |")


if __name__ == "__main__":
    main()
