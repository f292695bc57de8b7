"""What the files of pairs share: real models with random weights, and the steps a user would write."""

import io
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from pair import DEVICE, ON_GPU, Step, size
from PIL import Image

Forward = Callable[[], Any]
LIGHTER = ("shapes", "bare")
BLOCKING = (("CUDA_LAUNCH_BLOCKING", "1"),)
TF32_FIRST = ("slow", "tf32", "bf16")
BF16_FIRST = ("slow", "bf16", "tf32")  # cuDNN's convolutions use TF32 unasked.


def language_model(kind: str, head: str, layers: int, attention: str = "sdpa", **options: Any) -> Any:
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=size(layers, 1), use_cache=False, **options)
    with torch.device(DEVICE):
        return getattr(transformers, f"AutoModel{head}").from_config(config, attn_implementation=attention)


def bert(layers: int, attention: str = "sdpa", **options: Any) -> Any:
    return language_model("bert", "ForSequenceClassification", layers, attention, **options)


def gpt2(layers: int, attention: str = "sdpa", vocabulary: int = 8192) -> Any:
    tokens = {"vocab_size": vocabulary, "bos_token_id": 0, "eos_token_id": 0}
    model = language_model("gpt2", "ForCausalLM", layers, attention, **tokens)
    model.loss_type = "ForCausalLM"  # Left unset, it is logged, which breaks a compiled graph.
    return model


def llama(layers: int, attention: str = "sdpa", width: int = 1024, inner: int = 2816) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": 16, "vocab_size": 8192}
    return language_model("llama", "ForCausalLM", layers, attention, **sizes)


def vit(name: str, depth: int) -> Any:
    return timm.create_model(name, depth=size(depth, 1)).to(DEVICE)


def convnext() -> Any:
    return timm.create_model("convnext_tiny", depths=(1, 1, 3, 1)).to(DEVICE)


def vgg() -> Any:
    """VGG-16's convolutions, which have no batch norm, under a small head."""
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    head = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(512, 1000)]
    return torch.nn.Sequential(features, *head).to(DEVICE)


def vision(name: str) -> Any:
    return torchvision.models.get_model(name).to(DEVICE)


def classify_text(model: Any, batch: int, length: int) -> Forward:
    tokens = torch.randint(1, 8000, (size(batch), size(length, 8)), device=DEVICE)
    labels = torch.randint(2, (size(batch),), device=DEVICE)
    return lambda: model(input_ids=tokens, labels=labels).loss


def predict_tokens(model: Any, batch: int, length: int) -> Forward:
    tokens = torch.randint(1, 8000, (size(batch), size(length, 8)), device=DEVICE)
    return lambda: model(input_ids=tokens, labels=tokens).loss


def classify_images(model: Any, batch: int, channels_last: bool = False) -> Forward:
    images = torch.randn(size(batch, 1), 3, 224, 224, device=DEVICE, dtype=next(model.parameters()).dtype)
    labels = torch.randint(1000, (len(images),), device=DEVICE)
    if channels_last:
        model.to(memory_format=torch.channels_last)
        images = images.contiguous(memory_format=torch.channels_last)
    return lambda: torch.nn.functional.cross_entropy(model(images), labels)


def autocast(enabled: bool = True) -> Any:
    return torch.autocast(DEVICE, dtype=torch.bfloat16, enabled=enabled and ON_GPU)


def training(model: Any, forward: Forward, bf16: bool = True, optimizer: Any = None) -> Forward:
    model.train()
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def train_step() -> Any:
        optimizer.zero_grad()
        with autocast(bf16):
            loss = forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train_step


def inference(model: Any, forward: Forward, bf16: bool = False) -> Forward:
    model.eval()

    def eval_step() -> Any:
        with torch.no_grad(), autocast(bf16):
            return forward()

    return eval_step


def logged(step: Forward) -> Step:
    """Reads each step's loss back, as most loops do."""

    def logged_step() -> object:
        loss = step()
        return loss.item()

    return logged_step


def graphed(step: Forward, variant: str) -> Forward:
    if variant == "slow" or not ON_GPU:
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay_step(keep_alive: Forward = step) -> Any:
        graph.replay()
        return result

    return replay_step


def attention(variant: str) -> str:
    return "eager" if variant == "slow" else "sdpa"


def compile_fixed(model: Any, variant: str) -> None:
    if variant == "fixed":
        model.compile(backend="inductor" if ON_GPU else "eager")


class Photos(torch.utils.data.Dataset):  # type: ignore[misc]
    """Decodes and augments a JPEG for each sample."""

    def __init__(self) -> None:
        transforms, self.jpeg = torchvision.transforms, io.BytesIO()
        Image.effect_mandelbrot((500, 375), (-2, -1, 1, 1), 50).convert("RGB").save(self.jpeg, "JPEG")
        self.transform = transforms.Compose(
            [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
        )

    def __len__(self) -> int:
        return 200_000

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.open(io.BytesIO(self.jpeg.getvalue())).convert("RGB")), index % 1000


def from_loader(model: Any, batch: int, workers: int, pin: bool) -> Forward:
    loader = torch.utils.data.DataLoader(Photos(), size(batch, 1), num_workers=size(workers, 0), pin_memory=pin)
    batches = iter(loader)

    def forward() -> Any:
        images, labels = next(batches)
        images = images.to(DEVICE, non_blocking=pin).float() / 255
        labels = labels.to(DEVICE, non_blocking=pin)
        return torch.nn.functional.cross_entropy(model(images), labels)

    return forward


class Annealed(torch.nn.Module):  # type: ignore[misc]
    """Scales logits by a step count. A compiled module is specialised on a Python int, and not on a buffer."""

    def __init__(self, variant: str) -> None:
        super().__init__()
        self.steps = 1 if variant == "slow" else torch.ones((), device=DEVICE)

    def forward(self, logits: Any) -> Any:
        return logits / (self.steps + 100)


def annealing(model: Any, batch: int, variant: str, backend: str) -> Step:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    scale = Annealed(variant)
    compiled = torch.compile(scale, backend=backend if ON_GPU else "eager")
    images = torch.randn(size(batch, 1), 3, 224, 224, device=DEVICE)

    def forward() -> Any:
        scale.steps += 1
        return compiled(model(images)).max()

    return logged(inference(model, forward))
