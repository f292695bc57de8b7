name: coalescing
question: Does it pay to let neighbouring threads touch neighbouring addresses?

command: scale
build:
  cuda: [../../kernels/coalescing/scale.cu]
  executable: scale
  flags: ["-DRUN={run}", "-DINTERLEAVED={interleaved}", "-DEXTRA_MATH={extra_math}"]
params: {interleaved: 0, extra_math: 0}
cases: {run: [8, 3]}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  runs:
    description: Each thread scales a run of neighbouring elements.
  interleaved:
    description: Neighbouring threads scale neighbouring elements.
    params: {interleaved: 1}
  more-math:
    description: Keeps the runs, and does eight more multiplications an element.
    params: {extra_math: 8}

claims:
  - id: long-runs
    mechanism: With runs of 8, each request touches 32 sectors for 4 sectors' bytes, and the excess saturates L2.
    cause: uncoalesced_access
    treatment: interleaved
    case: {run: 8}
    least_saving: 0.2
    predict:
      - {measure: kernel.metric, name: scale, metric: memory_l2_theoretical_sectors_global, change: down, by: 0.8}
      - {measure: kernel.metric, name: scale, metric: lts__t_sectors.sum, change: down, by: 0.2}
      - {measure: kernel.executed, name: scale, metric: LDG, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.2}
    rivals:
      - id: arithmetic
        mechanism: The time goes into issuing instructions.
        control: more-math
        moves: {measure: kernel.metric, name: scale, metric: smsp__inst_executed.sum, change: up, by: 0.2}

  # This one looks as good, and is meant to fail: L1 merges the short runs, and DRAM is already the limit.
  - id: short-runs
    mechanism: With runs of 3, two sectors in three are excess, so interleaving saves much of the time.
    cause: uncoalesced_access
    treatment: interleaved
    case: {run: 3}
    least_saving: 0.2
    predict:
      - {measure: kernel.metric, name: scale, metric: memory_l2_theoretical_sectors_global, change: down, by: 0.6}
      - {measure: kernel.metric, name: scale, metric: dram__bytes_read.sum, change: down, by: 0.2}
      - {measure: gpu.event_ns, change: down, by: 0.2}
    rivals:
      - id: arithmetic
        mechanism: The time goes into issuing instructions.
        control: more-math
        moves: {measure: kernel.metric, name: scale, metric: smsp__inst_executed.sum, change: up, by: 0.2}
