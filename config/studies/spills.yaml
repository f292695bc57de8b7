name: spills
question: What does a launch bound that forces spills cost?

command: diffuse
build:
  cuda: [../../kernels/spills/diffuse.cu]
  executable: diffuse
  flags: ["-DBLOCKS_PER_SM={blocks_per_sm}", "-DEXTRA_MATH={extra_math}"]
params: {blocks_per_sm: 8, extra_math: 0}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  capped:
    description: Asks for eight blocks an SM, which leaves a thread 32 registers for its 36 values.
  uncapped:
    description: Lets the compiler take the registers that it needs.
    params: {blocks_per_sm: 1}
  more-math:
    description: Keeps the cap, and does 768 more multiplications a thread.
    params: {extra_math: 768}

claims:
  - id: spills
    mechanism: Values that don't fit in registers are stored and loaded in every step, and the stores saturate L2.
    cause: local_memory
    treatment: uncapped
    least_saving: 0.4
    predict:
      - {measure: sass.count, name: diffuse, metric: STL, change: down, by: 1}
      - {measure: kernel.metric, name: diffuse, metric: lts__t_sectors.sum, change: down, by: 0.8}
      - {measure: kernel.executed, name: diffuse, metric: FFMA, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.4}
    rivals:
      - id: arithmetic
        mechanism: The time goes into issuing instructions.
        control: more-math
        moves: {measure: kernel.metric, name: diffuse, metric: smsp__inst_executed.sum, change: up, by: 0.2}
