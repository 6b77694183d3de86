"""The examples' published models beside PyTorch's, downloaded by `scripts/check-all published`."""

import os
import subprocess
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GPT2LMHeadModel

BIN = Path(os.environ["REEL_BIN"])
RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"


def weights_of(model: str) -> Path:
    return Path(hf_hub_download(model, "model.safetensors"))


def reel_outputs(
    kind: str, model: str, inputs: dict[str, Tensor], folder: Path
) -> dict[str, Tensor]:
    given, made = folder / "in.safetensors", folder / "out.safetensors"
    save_file(inputs, given)
    subprocess.run([BIN / "reel-published", kind, weights_of(model), given, made], check=True)
    outputs = load_file(made)
    held = weights_of(model).stat().st_size + given.stat().st_size
    assert outputs["peak_bytes"] < 1.05 * held
    return outputs


def assert_close(got: Tensor, want: Tensor, tolerance: float) -> None:
    assert (got - want).norm() <= tolerance * want.norm()


def test_resnet_gives_the_logits_and_the_gradients_under_a_new_head(tmp_path: Path) -> None:
    torch.manual_seed(0)
    net, head = timm.create_model("resnet18"), torch.nn.Linear(512, 10)
    net.load_state_dict(load_file(weights_of(RESNET)))
    images, labels = torch.randn(4, 3, 64, 64), torch.tensor([1, 7, 0, 3])
    inputs = {"images": images, "labels": labels, **head.state_dict(prefix="fc.")}
    ours = reel_outputs("resnet", RESNET, inputs, tmp_path)

    logits = net.double().eval()(images.double())
    assert_close(ours["logits"], logits, 1e-5)
    assert_close(ours["compiled_logits"], logits, 1e-5)
    net.fc = head.double()
    loss = torch.nn.functional.cross_entropy(net.train()(images.double()), labels)
    loss.backward()
    assert_close(ours["loss"], loss, 1e-5)
    for name, parameter in net.named_parameters():
        assert_close(ours[name], parameter.grad, 1e-9)


def test_resnet_learns_fashion() -> None:
    subprocess.run([BIN / "fine_tune_resnet", weights_of(RESNET)], check=True)


def test_gpt2_gives_the_logits_and_the_gradients_of_adapters(tmp_path: Path) -> None:
    torch.manual_seed(0)
    net, ids = GPT2LMHeadModel.from_pretrained(GPT2).eval(), torch.randint(0, 50257, (1, 12))
    adapters = {
        f"h.{k}.attn.c_attn.lora_{part}": (0.02 * torch.randn(shape)).requires_grad_()
        for k in range(6)
        for part, shape in (("a", (768, 4)), ("b", (4, 2304)))
    }
    ours = reel_outputs("gpt2", GPT2, {"ids": ids[0], **adapters}, tmp_path)
    assert_close(ours["logits"], net(ids).logits[0], 1e-5)

    for k, block in enumerate(net.transformer.h):
        a, b = (adapters[f"h.{k}.attn.c_attn.lora_{part}"] for part in "ab")
        block.attn.c_attn.register_forward_hook(lambda _, x, y, a=a, b=b: y + x[0] @ a @ b)
    loss = net(ids, labels=ids).loss
    loss.backward()
    assert_close(ours["loss"], loss, 1e-5)
    for name, adapter in adapters.items():
        assert_close(ours[name], adapter.grad, 1e-3)


def test_gpt2_generates_the_same_tokens() -> None:
    prompt = [464, 3139, 286, 4881, 318]
    command = [BIN / "gpt2_lora", weights_of(GPT2), *map(str, prompt)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    net = GPT2LMHeadModel.from_pretrained(GPT2).eval()
    wanted = net.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    assert [int(word) for word in printed.splitlines()[0].split()] == wanted[0].tolist()
