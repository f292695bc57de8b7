name: matrix-units
question: What do the matrix units gain over a tiled product of multiply-adds?

command: multiply
build:
  cuda: [../../kernels/matrix-units/multiply.cu]
  executable: multiply
  flags: ["-DWMMA={wmma}", "-DINPUT={input}"]
params: {wmma: 0, input: half}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  multiply-adds:
    description: Each thread sums one element from two tiles in shared memory.
  wmma:
    description: Each warp sums a whole tile on the matrix units.
    params: {wmma: 1}
  more-bytes:
    description: Keeps the multiply-adds, and reads the matrices as floats.
    params: {input: float}

claims:
  - id: tiles
    mechanism: Each scalar multiply-add needs its own operands from shared memory, where one matrix instruction does 2,048.
    cause: unused_matrix_units
    treatment: wmma
    least_saving: 0.4
    predict:
      - {measure: sass.count, name: multiply, metric: HMMA, change: up}
      - {measure: kernel.metric, name: multiply, metric: smsp__inst_executed.sum, change: down, by: 0.8}
      - {measure: kernel.executed, name: multiply, metric: LDS, change: down, by: 1}
      - {measure: gpu.event_ns, change: down, by: 0.4}
    rivals:
      - id: bandwidth
        mechanism: The time goes into fetching the matrices from L2.
        control: more-bytes
        moves: {measure: kernel.metric, name: multiply, metric: l1tex__m_xbar2l1tex_read_bytes.sum, change: up, by: 0.5}
