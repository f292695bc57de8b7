name: slow-rank
question: Do workers mend a loader that is slow on one rank?
command: python -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517 train.py
steps: auto
recommended: [workers]
variants:
  baseline: {timed: false}
  workers: {apply: [workers], timed: false}
  mixed: {apply: [bf16, fused_optimizer], timed: false}
