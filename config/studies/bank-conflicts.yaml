name: bank-conflicts
question: What does one word of padding do for a tiled transpose?

command: transpose
build:
  cuda: [../../kernels/bank-conflicts/transpose.cu]
  executable: transpose
  flags: ["-DPADDING={padding}", "-DBARRIERS={barriers}"]
params: {padding: 0, barriers: 1}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  unpadded:
    description: A column of the tile lies in one bank.
  padded:
    description: Each row has one more word, so a column spans all banks.
    params: {padding: 1}
  more-barriers:
    description: Keeps the conflicts, and meets at three barriers where one would do.
    params: {barriers: 3}

claims:
  - id: conflicts
    mechanism: A warp reads a column from one bank in 32 passes, and those passes saturate shared memory.
    cause: bank_conflicts
    treatment: padded
    least_saving: 0.2
    predict:
      - {measure: kernel.metric, name: transpose, metric: memory_l1_wavefronts_shared, change: down, by: 0.9}
      - {measure: kernel.metric, name: transpose, metric: dram__bytes_read.sum, change: same}
      - {measure: sass.count, name: transpose, metric: LDS, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.2}
    rivals:
      - id: barrier
        mechanism: The time goes into the barrier.
        control: more-barriers
        moves: {measure: kernel.executed, name: transpose, metric: BAR, change: up, by: 1}
