# `--workflow-profile slurm` finds this from any folder. docs/cluster.md explains it.
executor: slurm
jobs: 64
config:
  evidence: live # a login node has no GPU, and must not fall back on a recording
# `machine` is then each node's own, so it holds no job back. By this gpuwhy also knows to plan for a cluster:
# Snakemake names its executor only after the Snakefile is read, and any --config replaces the one above.
set-resource-scopes:
  - machine=local
# A failed or preempted measurement is kept, and never tried again by itself.
slurm-no-requeue: true
# The default of 40 s is longer than most jobs.
slurm-init-seconds-before-status-checks: 10
# A network file system may hide a new file from other nodes for a minute.
latency-wait: 90

# A workflow profile takes the place of profiles/default, so these repeat it.
rerun-triggers: mtime
scheduler: greedy
logger: [gpuwhy]
nolock: true
ignore-incomplete: true
