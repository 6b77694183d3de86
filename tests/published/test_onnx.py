"""MiniLM, which it downloads, and other architectures from both of PyTorch's exporters."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

BIN = Path(os.environ["REEL_BIN"])


def assert_close(got: Tensor, want: Tensor, tolerance: float) -> None:
    assert got.shape == want.shape and (got - want).norm() <= tolerance * want.norm()


def checked_outputs(model: Path, inputs: list[Tensor], folder: Path) -> dict[str, Tensor]:
    """reel must agree with ONNX Runtime, also once it has saved the model again, and must learn."""

    def peer(path: Path, tensors: list[Tensor]) -> Tensor:
        session = onnxruntime.InferenceSession(path)
        feed = {each.name: x.numpy() for each, x in zip(session.get_inputs(), tensors, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    names = [each.name for each in onnxruntime.InferenceSession(model).get_inputs()]
    given, made = folder / "in.safetensors", folder / "out.safetensors"
    save_file(dict(zip(names, inputs, strict=True)), given)
    subprocess.run([BIN / "reel-published", "onnx", model, given, made], check=True)
    ours = load_file(made)
    for mode in ("eager", "compiled"):
        assert_close(ours[mode], peer(model, inputs), 2e-5)
    first = [x[:1] for x in inputs]
    assert_close(peer(made.with_suffix(".safetensors.onnx"), first), peer(model, first), 2e-5)
    assert ours["next_loss"] < ours["loss"]
    return ours


def test_minilm_gives_the_embeddings_and_takes_a_step(tmp_path: Path) -> None:
    torch.manual_seed(0)
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = torch.randint(1000, 30000, (3, 20))
    mask = (torch.arange(20) < torch.tensor([[20], [9], [14]])).long()
    ours = checked_outputs(model, [ids, mask, torch.zeros_like(ids)], tmp_path)
    assert len(ours.keys() - {"eager", "compiled", "loss", "next_loss"}) == 5 + 6 * 16


class Logits(nn.Module):
    def __init__(self, kind: str, **sizes: int) -> None:
        super().__init__()
        common = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 4}
        config = transformers.AutoConfig.for_model(kind, hidden_size=16, **common, **sizes)
        self.net = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, ids: Tensor) -> Tensor:
        return self.net(ids, torch.ones_like(ids), use_cache=False).logits


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(10, 3, batch_first=True)
        self.temperature = nn.Parameter(torch.tensor(2.0))

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.lstm(x)[0])[0][:, -1] / self.temperature


def decoder() -> nn.Module:
    return nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.Conv2d(3, 8, 3),
        nn.GroupNorm(2, 8),
        nn.Mish(),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
        nn.ConvTranspose2d(2, 2, 3, 2, 1, 1),
        nn.InstanceNorm2d(2, affine=True),
        nn.AvgPool2d(3, 2, ceil_mode=True),
    )


def volume() -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(1, 2, 3, padding=1), nn.BatchNorm3d(2), nn.MaxPool3d(2), nn.SELU()
    )


IMAGES = (3, 64, 64)
NETS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "convnext": (lambda: timm.create_model("convnext_atto", num_classes=5), IMAGES),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", num_classes=5), IMAGES),
    "densenet": (lambda: timm.create_model("densenet121", num_classes=5), IMAGES),
    "vit": (lambda: timm.create_model("test_vit", num_classes=5, img_size=64), IMAGES),
    "swin": (
        lambda: timm.models.SwinTransformer(
            32, 2, 3, 5, embed_dim=8, depths=(2, 2), num_heads=(2, 2), window_size=4
        ),
        (3, 32, 32),
    ),
    "llama": (lambda: Logits("llama", intermediate_size=24, num_key_value_heads=2), (7,)),
    "recurrent": (Recurrent, (6, 4)),
    "decoder": (decoder, (3, 6, 5)),
    "volume": (volume, (1, 4, 6, 5)),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", NETS)
def test_an_export_gives_the_outputs_and_the_gradients(
    tmp_path: Path, name: str, dynamo: bool
) -> None:
    torch.manual_seed(0)
    make, shape = NETS[name]
    net, path = make().eval(), tmp_path / "net.onnx"
    with torch.no_grad():  # or the exporter would store equal tensors once
        for tensor in net.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.002 * torch.randn_like(tensor)
    x = torch.randint(0, 50, (3, *shape)) if name == "llama" else torch.randn(3, *shape)
    axes = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": [0]}}
    torch.onnx.export(net, (x[:2],), path, input_names=["x"], dynamo=dynamo, **axes)
    ours = checked_outputs(path, [x], tmp_path)

    net.double()(x.double() if x.is_floating_point() else x).square().mean().backward()
    # A convolution keeps its name when a batch norm is folded into it.
    folds = any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in net.modules())
    kept = [(ours[key], each.grad) for key, each in net.named_parameters() if key in ours]
    if not folds:
        assert_close(*(torch.cat([pair[k].flatten() for pair in kept]) for k in (0, 1)), 1e-3)
    assert not ours.keys() & dict(net.named_buffers()).keys()
