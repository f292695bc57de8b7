name: double-precision
question: What does a missing f on two constants cost?

command: smooth
build:
  cuda: [../../kernels/double-precision/smooth.cu]
  executable: smooth
  flags: ["-DFLOAT_LITERALS={float_literals}", "-DEXTRA_READ={extra_read}"]
params: {float_literals: 0, extra_read: 0}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  double-literals:
    description: The constants are doubles, so each step converts to double and back.
  float-literals:
    description: The constants are floats.
    params: {float_literals: 1}
  more-bytes:
    description: Keeps the doubles, and reads a second array.
    params: {extra_read: 1}

claims:
  - id: literals
    mechanism: Each step converts its value to double and back, and the conversions saturate their narrow pipe.
    cause: double_precision
    treatment: float-literals
    least_saving: 0.2
    predict:
      - {measure: sass.count, name: smooth, metric: DFMA, change: down, by: 1}
      - {measure: kernel.executed, name: smooth, metric: F2F, change: down, by: 1}
      - {measure: kernel.metric, name: smooth, metric: dram__bytes_read.sum, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.2}
    rivals:
      - id: bandwidth
        mechanism: The time goes into moving the array.
        control: more-bytes
        moves: {measure: kernel.metric, name: smooth, metric: dram__bytes_read.sum, change: up, by: 0.8}
