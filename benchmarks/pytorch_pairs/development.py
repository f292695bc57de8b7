"""The pairs that the analysis was developed on: real models with random weights, and the steps a user would write."""

# mypy: disable-error-code="untyped-decorator"

import gc
from typing import Any

import torch
from pair import DEVICE, ON_GPU, Step, pair, size
from steps import (
    BF16_FIRST,
    BLOCKING,
    LIGHTER,
    TF32_FIRST,
    annealing,
    attention,
    bert,
    classify_images,
    classify_text,
    compile_fixed,
    convnext,
    from_loader,
    gpt2,
    graphed,
    inference,
    language_model,
    llama,
    logged,
    predict_tokens,
    training,
    vgg,
    vision,
    vit,
)


@pair("full_precision", variants=TF32_FIRST, more_traces=LIGHTER)
def bert_fp32_train(variant: str) -> Step:
    model = bert(4)
    return logged(training(model, classify_text(model, 32, 256), bf16=variant == "bf16"))


@pair("full_precision", variants=BF16_FIRST)
def resnet50_fp32_train(variant: str) -> Step:
    model = vision("resnet50")
    return logged(training(model, classify_images(model, 96, channels_last=True), bf16=variant == "bf16"))


@pair("unfused_attention")
def gpt2_attention_train(variant: str) -> Step:
    model = gpt2(4, attention(variant))
    return logged(training(model, predict_tokens(model, 12, 1024)))


@pair("unfused_attention")
def llama_attention_long_infer(variant: str) -> Step:
    model = llama(4, attention(variant)).bfloat16()
    return logged(inference(model, predict_tokens(model, 4, 2048)))


@pair("memory_layout")
def resnet50_layout_train(variant: str) -> Step:
    model = vision("resnet50")
    return logged(training(model, classify_images(model, 128, channels_last=variant == "fixed")))


@pair("memory_layout")
def vgg_layout_infer(variant: str) -> Step:
    model = vgg()
    return logged(inference(model, classify_images(model, 128, channels_last=variant == "fixed"), bf16=True))


@pair("misaligned_shapes")
def gpt2_vocabulary_train(variant: str) -> Step:
    model = gpt2(4, vocabulary=50257 if variant == "slow" else 50304)
    return logged(training(model, predict_tokens(model, 8, 1024)))


@pair("unfused_optimizer", more_traces=LIGHTER)
def bert_optimizer_loop(variant: str) -> Step:
    model = bert(6)
    options = {"foreach": False} if variant == "slow" else {"fused": True}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, **options)
    return logged(training(model, classify_text(model, 16, 128), optimizer=optimizer))


@pair("unfused_optimizer")
def llama_optimizer_foreach(variant: str) -> Step:
    model = llama(4, width=size(2048, 256), inner=size(5632, 256))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True if variant == "fixed" else None)
    return logged(training(model, predict_tokens(model, 4, 1024), optimizer=optimizer))


@pair("launch_overhead", more_traces=(*LIGHTER, "gpu"))
def resnet50_launches_infer(variant: str) -> Step:
    model = vision("resnet50")
    return logged(graphed(inference(model, classify_images(model, 1)), variant))


@pair("launch_overhead", more_traces=LIGHTER)
def bert_launches_infer(variant: str) -> Step:
    model = bert(12).bfloat16()
    tokens = torch.randint(1, 8000, (1, 128), device=DEVICE)
    # Given no mask, transformers makes one during a capture and none otherwise, which would change the kernels.
    mask = torch.zeros(1, 1, 128, 128, device=DEVICE, dtype=model.dtype)
    return logged(graphed(inference(model, lambda: model(tokens, attention_mask=mask).logits.max()), variant))


@pair("launch_overhead", more_traces=(*LIGHTER, "gpu"))
def vit_launches_train(variant: str) -> Step:
    model = vit("vit_small_patch16_224", 6)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True, capturable=ON_GPU)
    return logged(graphed(training(model, classify_images(model, 16), optimizer=optimizer), variant))


@pair("blocking_sync", more_traces=LIGHTER)
def resnet_gradient_norms(variant: str) -> Step:
    model = vision("resnet34")
    train_step = training(model, classify_images(model, 128, channels_last=True))

    def step() -> object:
        train_step()
        if variant == "slow":
            return [parameter.grad.norm().item() for parameter in model.parameters()]
        return torch.stack([parameter.grad.norm() for parameter in model.parameters()]).tolist()

    return step


@pair("allocation", more_traces=("shapes",))
def bert_empty_cache(variant: str) -> Step:
    model = bert(4)
    train_step = logged(training(model, classify_text(model, 64, 256)))

    def step() -> None:
        train_step()
        if variant == "slow":
            torch.cuda.empty_cache()

    return step


@pair("pageable_copy")
def resnet_pageable_infer(variant: str) -> Step:
    model = vision("resnet18")
    batch = torch.randn(size(128), 3, 224, 224)
    pinned = variant == "fixed" and ON_GPU
    batch = batch.pin_memory() if pinned else batch

    def forward() -> Any:
        images = batch.to(DEVICE, non_blocking=pinned)
        return model(images).max()

    return logged(inference(model, forward, bf16=True))


@pair("data_loading", more_traces=("shapes",))
def resnet_no_workers(variant: str) -> Step:
    model = vision("resnet50")
    forward = from_loader(model, 48, workers=0 if variant == "slow" else 8, pin=variant == "fixed")
    return logged(training(model, forward, bf16=False))


@pair("garbage_collection", more_traces=("shapes", "gc"), traced_steps=2)
def gpt2_collect(variant: str) -> Step:
    model = gpt2(3)
    train_step = logged(training(model, predict_tokens(model, 8, 512), bf16=False))

    def step() -> None:
        train_step()
        if variant == "slow":
            gc.collect()

    return step


@pair("debug_checks", anomaly="slow", more_traces=LIGHTER, traced_steps=2)
def resnet_anomaly(variant: str) -> Step:
    model = vision("resnet18")
    return logged(training(model, classify_images(model, 128), bf16=False))


@pair("debug_checks", slow_environment=BLOCKING, more_traces=("shapes",))
def bert_blocking_launches(variant: str) -> Step:
    model = bert(4)
    return logged(training(model, classify_text(model, 64, 256)))


@pair("unfused_pointwise", compiles=True)
def llama_pointwise_train(variant: str) -> Step:
    model = llama(2)
    compile_fixed(model, variant)
    return logged(training(model, predict_tokens(model, 16, 1024)))


@pair("unfused_pointwise", compiles=True)
def gpt2_pointwise_infer(variant: str) -> Step:
    model = gpt2(4).bfloat16()
    compile_fixed(model, variant)
    return logged(inference(model, predict_tokens(model, 32, 512)))


@pair("unfused_pointwise", compiles=True)
def resnet_pointwise_infer(variant: str) -> Step:
    model = vision("resnet18").bfloat16()
    forward = classify_images(model, 512, channels_last=True)
    compile_fixed(model, variant)
    return logged(inference(model, forward))


@pair("unfused_pointwise", compiles=True, more_traces=LIGHTER)
def llama_pointwise_small_infer(variant: str) -> Step:
    model = llama(4).bfloat16()
    compile_fixed(model, variant)
    return logged(inference(model, predict_tokens(model, 4, 512)))


@pair("unfused_pointwise", compiles=True)
def vit_pointwise_small_train(variant: str) -> Step:
    model = vit("vit_small_patch16_224", 3)
    compile_fixed(model, variant)
    return logged(training(model, classify_images(model, 32)))


@pair("launch_overhead", compiles=True)
def resnet18_reduce_overhead(variant: str) -> Step:
    model = vision("resnet18").bfloat16()
    forward = classify_images(model, 2, channels_last=True)
    if variant == "fixed" and ON_GPU:
        model.compile(mode="reduce-overhead")
    return logged(inference(model, forward))


@pair("recompilation", compiles=True, stacks=False, traced_steps=2)
def resnet_recompile(variant: str) -> Step:
    return annealing(vision("resnet18"), 256, variant, "inductor")


@pair("recompilation", compiles=True, traced_steps=2)
def vit_recompile_frontend(variant: str) -> Step:
    return annealing(vit("vit_base_patch16_224", 4), 64, variant, "eager")


@pair("full_precision", variants=TF32_FIRST)
def vit_fp32_infer(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 6)
    return inference(model, classify_images(model, 64), bf16=variant == "bf16")


@pair("full_precision", variants=TF32_FIRST)
def llama_fp32_small_train(variant: str) -> Step:
    model = llama(4)
    return logged(training(model, predict_tokens(model, 4, 512), bf16=variant == "bf16"))


@pair("full_precision", variants=BF16_FIRST)
def convnext_fp32_train(variant: str) -> Step:
    model = convnext()
    return logged(training(model, classify_images(model, 64), bf16=variant == "bf16"))


@pair("unfused_attention")
def bert_attention_fp32_infer(variant: str) -> Step:
    model = bert(4, attention(variant))
    return logged(inference(model, classify_text(model, 32, 512)))


@pair("unfused_attention")
def vit_attention_short_train(variant: str) -> Step:
    model = vit("vit_small_patch16_224", 6)
    for block in model.blocks:
        block.attn.fused_attn = variant == "fixed"
    return training(model, classify_images(model, 192))


@pair("memory_layout")
def resnet18_layout_tf32_infer(variant: str) -> Step:
    model = vision("resnet18")
    return logged(inference(model, classify_images(model, 256, channels_last=variant == "fixed")))


@pair("memory_layout")
def mobilenet_layout_train(variant: str) -> Step:
    model = vision("mobilenet_v2")
    return logged(training(model, classify_images(model, 160, channels_last=variant == "fixed")))


@pair("misaligned_shapes")
def llama_inner_size_infer(variant: str) -> Step:
    model = llama(4, inner=2731 if variant == "slow" else 2752).bfloat16()
    return logged(inference(model, predict_tokens(model, 16, 1024)))


@pair("launch_overhead", more_traces=LIGHTER)
def resnet18_launches_train(variant: str) -> Step:
    model = vision("resnet18")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    return logged(graphed(training(model, classify_images(model, 32, True), optimizer=optimizer), variant))


@pair("blocking_sync")
def vit_outliers_infer(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 12).bfloat16()
    counts: list[Any] = []

    def count_outliers(module: Any, inputs: Any, output: Any) -> None:
        outliers = output[:, 0].abs() > 3
        counts.append(len(outliers.nonzero()) if variant == "slow" else outliers.sum())

    for block in model.blocks:
        block.attn.register_forward_hook(count_outliers)
        block.mlp.register_forward_hook(count_outliers)
    eval_step = logged(inference(model, classify_images(model, 48)))

    def step() -> object:
        counts.clear()
        return eval_step()

    return step


@pair("data_loading", more_traces=("shapes",), settle_steps=6, traced_steps=6)
def resnet_few_workers(variant: str) -> Step:
    model = vision("resnet18")
    return logged(training(model, from_loader(model, 48, workers=2 if variant == "slow" else 12, pin=True)))


@pair("debug_checks", slow_environment=BLOCKING)
def resnet_blocking_launches_infer(variant: str) -> Step:
    model = vision("resnet50")
    return logged(inference(model, classify_images(model, 4)))


@pair("blocking_sync", decoy=True)
def decoy_one_item(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 4)
    train_step = training(model, classify_images(model, 256))
    return logged(train_step) if variant == "slow" else train_step


@pair("full_precision", decoy=True, variants=TF32_FIRST, more_traces=LIGHTER)
def decoy_fp32_launch_bound(variant: str) -> Step:
    model = bert(6, hidden_size=256, num_attention_heads=4, intermediate_size=1024)
    return logged(training(model, classify_text(model, 4, 64), bf16=variant == "bf16"))


@pair("unfused_attention", decoy=True)
def decoy_short_attention(variant: str) -> Step:
    model = llama(2, attention(variant), width=size(2048, 256), inner=size(8192, 256))
    return logged(inference(model, predict_tokens(model, 128, 32)))


@pair("data_loading", decoy=True)
def decoy_loader_keeps_up(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 4)
    forward = from_loader(model, 32, workers=6 if variant == "slow" else 10, pin=True)
    return logged(training(model, forward, bf16=False))


@pair("launch_overhead", decoy=True)
def decoy_graph_gpu_bound(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 6).bfloat16()
    return logged(graphed(inference(model, classify_images(model, 384)), variant))


@pair("unfused_optimizer", decoy=True)
def decoy_optimizer_large_batch(variant: str) -> Step:
    model = vision("resnet18")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True if variant == "fixed" else None)
    return logged(training(model, classify_images(model, 384, channels_last=True), optimizer=optimizer))


@pair("unfused_optimizer")
def resnet_sgd_loop(variant: str) -> Step:
    model = vision("resnet34")
    options = {"foreach": False} if variant == "slow" else {"fused": True}
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=1e-4, **options)
    return logged(training(model, classify_images(model, 16, channels_last=True), optimizer=optimizer))


@pair("launch_overhead", more_traces=LIGHTER)
def mobilenet_launches_infer(variant: str) -> Step:
    model = vision("mobilenet_v3_large")
    return logged(graphed(inference(model, classify_images(model, 32, channels_last=True), bf16=True), variant))


@pair("unfused_attention", more_traces=LIGHTER)
def bert_attention_small_train(variant: str) -> Step:
    model = bert(4, attention(variant))
    return logged(training(model, classify_text(model, 8, 128)))


@pair("debug_checks", anomaly="slow", more_traces=("shapes",), traced_steps=2)
def vit_anomaly_large_batch(variant: str) -> Step:
    model = vit("vit_base_patch16_224", 3)
    return logged(training(model, classify_images(model, 96), bf16=False))


@pair("misaligned_shapes")
def bert_vocabulary_train(variant: str) -> Step:
    model = language_model("bert", "ForMaskedLM", 4, vocab_size=30522 if variant == "slow" else 30528)
    return logged(training(model, predict_tokens(model, 32, 512)))
