"""The pairs of the blind test, on architectures that `development.py` does not use.

A model wrote these pairs, after the analysis was fixed and with no sight of it. It saw the recorder and the code of
the development pairs, but no traces or timings, and tried these pairs only on a CPU.
"""

# mypy: disable-error-code="untyped-decorator"

import gc
from itertools import pairwise
from typing import Any

import timm
import torch
import torchvision
from pair import DEVICE, ON_GPU, Step, pair, size
from steps import (
    BF16_FIRST,
    TF32_FIRST,
    Forward,
    annealing,
    attention,
    classify_images,
    classify_text,
    compile_fixed,
    from_loader,
    graphed,
    inference,
    language_model,
    logged,
    predict_tokens,
    training,
    vision,
)


def decoder(kind: str, layers: int, width: int, inner: int, heads: int, attention: str = "sdpa", **options: Any) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads, "vocab_size": 16384}
    return language_model(kind, "ForCausalLM", layers, attention, **sizes, **options)


def distilbert(layers: int, **options: Any) -> Any:
    return language_model("distilbert", "ForSequenceClassification", layers, **options)


def from_timm(name: str, **options: Any) -> Any:
    return timm.create_model(name, num_classes=1000, **options).to(DEVICE)


def mixer(blocks: int, width: int) -> Any:
    return timm.models.MlpMixer(num_blocks=size(blocks, 1), embed_dim=width).to(DEVICE)


def double_convolution(inputs: int, outputs: int) -> Any:
    layers = []
    for channels in (inputs, outputs):
        convolution = torch.nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, torch.nn.BatchNorm2d(outputs), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers)


class UNet(torch.nn.Module):  # type: ignore[misc]
    """Gives each pixel one logit, for a binary mask."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        levels = list(pairwise(widths))
        self.stem = double_convolution(3, widths[0])
        self.down = torch.nn.ModuleList(double_convolution(narrow, wide) for narrow, wide in levels)
        self.up = torch.nn.ModuleList(torch.nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in levels[::-1])
        self.merge = torch.nn.ModuleList(double_convolution(2 * narrow, narrow) for narrow, _ in levels[::-1])
        self.head = torch.nn.Conv2d(widths[0], 1, 1)

    def forward(self, images: Any) -> Any:
        features, skips = self.stem(images), []
        for down in self.down:
            skips.append(features)
            features = down(torch.nn.functional.max_pool2d(features, 2))
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([skips.pop(), up(features)], dim=1))
        return self.head(features)


def segment_images(model: Any, batch: int, channels_last: bool) -> Forward:
    images = torch.randn(size(batch, 1), 3, size(256, 32), size(256, 32), device=DEVICE)
    masks = (images[:, :1] > 0).float()
    if channels_last:
        model.to(memory_format=torch.channels_last)
        images = images.contiguous(memory_format=torch.channels_last)
    return lambda: torch.nn.functional.binary_cross_entropy_with_logits(model(images), masks)


# The pairs that are slow to warm up come first, so that only one batch waits for them.
@pair("unfused_pointwise", compiles=True)
def gemma_pointwise_train(variant: str) -> Step:
    model = decoder("gemma", 2, 1024, 4096, 8, num_key_value_heads=8, head_dim=128)
    compile_fixed(model, variant)
    return training(model, predict_tokens(model, 12, 768))


@pair("unfused_pointwise", compiles=True)
def neox_pointwise_infer(variant: str) -> Step:
    model = decoder("gpt_neox", 4, 768, 3072, 12).bfloat16()
    compile_fixed(model, variant)
    return logged(inference(model, predict_tokens(model, 12, 512)))


@pair("unfused_pointwise", compiles=True)
def eva_pointwise_infer(variant: str) -> Step:
    model = from_timm("eva02_small_patch14_224", depth=size(4, 1))
    compile_fixed(model, variant)
    return logged(inference(model, classify_images(model, 192), bf16=True))


@pair("recompilation", compiles=True, stacks=False, traced_steps=2)
def regnet_recompile(variant: str) -> Step:
    return annealing(vision("regnet_x_800mf"), 128, variant, "inductor")


@pair("full_precision", variants=TF32_FIRST)
def distilbert_fp32_train(variant: str) -> Step:
    model = distilbert(4)
    return training(model, classify_text(model, 32, 192), bf16=variant == "bf16")


@pair("full_precision", variants=TF32_FIRST)
def swin_fp32_infer(variant: str) -> Step:
    model = from_timm("swin_tiny_patch4_window7_224", depths=(2, 2, 4, 2))
    return logged(inference(model, classify_images(model, 64), bf16=variant == "bf16"))


@pair("full_precision", variants=BF16_FIRST)
def densenet_fp32_train(variant: str) -> Step:
    model = torchvision.models.DenseNet(block_config=(4, 4, 6, 4)).to(DEVICE)
    return logged(training(model, classify_images(model, 96, channels_last=True), bf16=variant == "bf16"))


@pair("unfused_attention")
def qwen2_attention_train(variant: str) -> Step:
    model = decoder("qwen2", 3, 896, 4864, 14, attention(variant), num_key_value_heads=2)
    return logged(training(model, predict_tokens(model, 3, 1536)))


@pair("unfused_attention")
def roberta_attention_infer(variant: str) -> Step:
    model = language_model("roberta", "ForSequenceClassification", 6, attention(variant)).bfloat16()
    return inference(model, classify_text(model, 64, 384))


@pair("unfused_attention")
def deit_attention_train(variant: str) -> Step:
    model = from_timm("deit3_small_patch16_224", patch_size=8, depth=size(4, 1))
    for block in model.blocks:
        block.attn.fused_attn = variant == "fixed"
    return logged(training(model, classify_images(model, 32)))


@pair("memory_layout")
def unet_layout_train(variant: str) -> Step:
    model = UNet().to(DEVICE)
    return logged(training(model, segment_images(model, 24, channels_last=variant == "fixed")))


@pair("memory_layout")
def efficientnet_layout_infer(variant: str) -> Step:
    model = vision("efficientnet_b0")
    return inference(model, classify_images(model, 192, channels_last=variant == "fixed"), bf16=True)


@pair("misaligned_shapes")
def opt_vocabulary_train(variant: str) -> Step:
    """The embeddings are sized to the tokenizer's 50,265 entries."""
    model = language_model("opt", "ForCausalLM", 3, vocab_size=50265 if variant == "slow" else 50304)
    return training(model, predict_tokens(model, 12, 512))


@pair("misaligned_shapes")
def distilbert_pruned_infer(variant: str) -> Step:
    """Pruning has taken 30% of the 3,072 feed-forward units."""
    model = distilbert(6, hidden_dim=2150 if variant == "slow" else 2176).bfloat16()
    return logged(inference(model, classify_text(model, 96, 256)))


@pair("unfused_optimizer")
def t5_optimizer_loop(variant: str) -> Step:
    model = language_model("t5", "ForSeq2SeqLM", 2, "eager", num_decoder_layers=size(2, 1), decoder_start_token_id=0)
    options = {"foreach": False} if variant == "slow" else {"fused": True}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, **options)
    return logged(training(model, predict_tokens(model, 8, 128), optimizer=optimizer))


@pair("unfused_optimizer")
def mistral_optimizer_foreach(variant: str) -> Step:
    model = decoder("mistral", 2, size(2048, 256), size(7168, 256), 16, num_key_value_heads=4)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True if variant == "fixed" else None)
    return training(model, predict_tokens(model, 4, 512), optimizer=optimizer)


@pair("data_loading")
def mixer_no_workers(variant: str) -> Step:
    model = mixer(4, 768)
    forward = from_loader(model, 32, workers=0 if variant == "slow" else 6, pin=variant == "fixed")
    return training(model, forward, bf16=False)


@pair("garbage_collection", traced_steps=2)
def opt_collect_infer(variant: str) -> Step:
    model = language_model("opt", "ForCausalLM", 6).bfloat16()
    eval_step = logged(inference(model, predict_tokens(model, 8, 1024)))

    def step() -> None:
        eval_step()
        if variant == "slow":
            gc.collect()

    return step


@pair("debug_checks", anomaly="slow", traced_steps=2)
def distilbert_anomaly(variant: str) -> Step:
    model = distilbert(2)
    return logged(training(model, classify_text(model, 64, 384)))


@pair("launch_overhead")
def densenet_launches_infer(variant: str) -> Step:
    model = vision("densenet121")
    return logged(graphed(inference(model, classify_images(model, 4)), variant))


@pair("launch_overhead")
def mixer_launches_train(variant: str) -> Step:
    model = mixer(6, 512)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True, capturable=ON_GPU)
    return graphed(training(model, classify_images(model, 16), optimizer=optimizer), variant)


@pair("blocking_sync")
def regnet_accuracy_loop(variant: str) -> Step:
    model = vision("regnet_y_800mf").to(memory_format=torch.channels_last)
    images = torch.randn(size(256), 3, 224, 224, device=DEVICE).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (len(images),), device=DEVICE)
    predict = inference(model, lambda: model(images).argmax(dim=1), bf16=True)

    def step() -> object:
        predictions = predict()
        if variant == "slow":
            return sum((prediction == label).item() for prediction, label in zip(predictions, labels, strict=True))
        return (predictions == labels).sum().item()

    return step


@pair("memory_layout", decoy=True)
def decoy_layout_one_convolution(variant: str) -> Step:
    model = from_timm("deit3_base_patch16_224", depth=size(12, 1)).bfloat16()
    return logged(inference(model, classify_images(model, 128, channels_last=variant == "fixed")))


@pair("misaligned_shapes", decoy=True)
def decoy_odd_class_count(variant: str) -> Step:
    """The head has ImageNet-21k's 21,841 classes."""
    model = torchvision.models.regnet_x_1_6gf(num_classes=21841 if variant == "slow" else 21888).to(DEVICE)
    return logged(inference(model, classify_images(model, 256, channels_last=True), bf16=True))


@pair("unfused_optimizer", decoy=True)
def decoy_optimizer_few_weights(variant: str) -> Step:
    model = UNet().to(DEVICE)
    forward = segment_images(model, 32, channels_last=True)
    options = {"foreach": False} if variant == "slow" else {"fused": True}
    return training(model, forward, optimizer=torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, **options))


@pair("full_precision", decoy=True, variants=TF32_FIRST)
def decoy_fp32_short_prompt(variant: str) -> Step:
    model = decoder("qwen2", 8, 512, 1408, 8, num_key_value_heads=8)
    return logged(inference(model, predict_tokens(model, 1, 64), bf16=variant == "bf16"))
