# Page faults in managed memory, with more or less arithmetic beside them, and as a decoy.
# The study tests gpuwhy's predictions (docs/accuracy.md). It names no rivals, so a claim whose saving is real stays
# inconclusive.
name: page-faults
question: What does it save to copy an array in one piece, when its pages now move by faults?

build:
  cuda: [../../kernels/page-faults/managed.cu]
  executable: managed
boundary:
  name: steps
  includes: three steps, in each of which the host and a kernel touch the array
  excludes: allocating the memory, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 3, repetitions: 8}
capture: {repetitions: 2}
profile: {most: 0}
cpus: 2

variants:
  faulting:
    description: Leaves managed memory to move by faults.
    command: managed {pattern} faulting {mebibytes} {rounds}
    cases: &cases
      - &large {pattern: input, mebibytes: 64, rounds: 1}
      - &limited {pattern: input, mebibytes: 32, rounds: 15000}
      - &decoy {pattern: resident, mebibytes: 32, rounds: 15000}
      - &overlapped {pattern: input, mebibytes: 48, rounds: 5000}
      - &output {pattern: output, mebibytes: 16, rounds: 25000}
      - &unseen-input {pattern: input, mebibytes: 24, rounds: 3200}
      - &unseen-output {pattern: output, mebibytes: 40, rounds: 6500}
  copied:
    description: Keeps the array in device memory, and copies it to or from pinned memory.
    command: managed {pattern} copied {mebibytes} {rounds}
    cases: *cases
  prefetched:
    description: Keeps the managed memory, and prefetches it each way.
    command: managed {pattern} prefetched {mebibytes} {rounds}
    cases: [*large]

claims:
  - &claim
    id: page-faults-large
    case: *large
    mechanism: The array moves page by page, while a kernel or the host waits for it.
    cause: page_faults
    treatment: copied
    least_saving: 0.1
    predict:
      - {measure: copy.count, change: down}
      - {measure: copy.total_ns, change: down}
      - {measure: kernel.count, change: same}
  - {<<: *claim, id: page-faults-limited, case: *limited}
  - {<<: *claim, id: page-faults-decoy, case: *decoy}
  - {<<: *claim, id: page-faults-overlapped, case: *overlapped}
  - {<<: *claim, id: page-faults-output, case: *output}
  - {<<: *claim, id: page-faults-unseen-input, case: *unseen-input}
  - {<<: *claim, id: page-faults-unseen-output, case: *unseen-output}
