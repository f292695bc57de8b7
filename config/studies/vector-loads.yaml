name: vector-loads
question: What do 16-byte loads gain over 2-byte ones, and what does guarding the tail cost?

command: attenuate
build:
  cuda: [../../kernels/vector-loads/attenuate.cu]
  executable: attenuate
  flags: ["-DVECTORS={vectors}", "-DGUARDED={guarded}", "-DEXTRA_MATH={extra_math}"]
params: {vectors: 0, guarded: 0, extra_math: 0}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  scalar:
    description: Each thread loads one 2-byte sample.
  vectors:
    description: Each thread loads eight samples at once, and five threads finish the tail.
    params: {vectors: 1}
  guarded-tail:
    description: Each thread takes eight samples, and checks each against the end.
    baseline: vectors
    params: {vectors: 1, guarded: 1}
  more-math:
    description: Keeps the narrow loads, and does eight more multiplications a sample.
    params: {extra_math: 8}

claims:
  - id: width
    mechanism: Threads that load 2 bytes each can't be started fast enough, or keep enough in flight, to fill DRAM.
    cause: narrow_loads
    treatment: vectors
    least_saving: 0.2
    predict:
      - {measure: sass.count, name: attenuate, metric: LDG.128, change: up}
      - {measure: kernel.executed, name: attenuate, metric: LDG, change: down, by: 0.85}
      - {measure: kernel.metric, name: attenuate, metric: dram__bytes_read.sum, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.2}
    rivals:
      - id: arithmetic
        mechanism: The time goes into issuing instructions.
        control: more-math
        moves: {measure: kernel.metric, name: attenuate, metric: smsp__inst_executed.sum, change: up, by: 0.2}
