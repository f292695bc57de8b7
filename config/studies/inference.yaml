# `gpuwhy try -- python embed_tickets.py` wrote this study. Only its folder has been changed.
name: inference
question: "What would make inference faster?"
device: cuda
folder: ../../benchmarks/scripts/inference
command: [python, embed_tickets.py]
steps: auto
timing: {processes: 4, repetitions: 5}
recommended: [bf16+cuda_graphs, cuda_graphs]
variants:
  baseline:
    description: "As it is."
  bf16:
    apply: [bf16]
    baseline: baseline
    description: "With bfloat16 autocast."
    timed: false
  tf32:
    apply: [tf32]
    baseline: baseline
    description: "With TF32 for matrix products."
    timed: false
  bf16+compile:
    apply: [bf16, compile]
    baseline: bf16
    description: "With bfloat16 autocast, torch.compile."
    timed: false
  bf16+cuda_graphs:
    apply: [bf16, cuda_graphs]
    baseline: bf16+compile
    description: "With bfloat16 autocast, torch.compile with CUDA graphs."
  cuda_graphs:
    apply: [cuda_graphs]
    baseline: baseline
    description: "With torch.compile with CUDA graphs."
    timed: false
