name: pagerank
question: Why does copying a four-byte residual to the host slow each PageRank iteration?

workload: ../../kernels/pagerank/pagerank.py:PageRank
build:
  cuda: [../../kernels/pagerank/pagerank.cu]
params: {nodes: 262144, degree: 8, seed: 1, iterations: 50, check_every: 1, copy_bytes: 4}
boundary:
  name: iterations
  includes: 50 power iterations with their residual checks, until the GPU has finished
  excludes: building and uploading the graph, loading the kernels, and reading the ranks back
gate: {rtol: 1e-4, atol: 0}
timing: {processes: 8, warmups: 10, repetitions: 40}
capture: {repetitions: 5}
cpus: 2
threads: 1

variants:
  baseline:
    description: Copies the four-byte residual to the host after every iteration.
  check-rarely:
    description: Copies it after every 25th iteration.
    params: {check_every: 25}
  more-bytes:
    description: Copies 1,024 bytes after every iteration, 256 times as many.
    params: {copy_bytes: 1024}
  half-bytes:
    description: Copies only the residual's upper two bytes after every iteration.
    params: {copy_bytes: 2}

claims:
  - id: sync
    mechanism: Each residual copy makes the host wait, so the GPU idles until the next launch.
    cause: blocking_sync
    treatment: check-rarely
    least_saving: 0.1
    predict:
      - {measure: api.calls, name: cudaMemcpyAsync, change: down, by: 0.5}
      - {measure: gpu.idle_ns, change: down}
      - {measure: range.total_ns, name: copy-residual, change: down, by: 0.5}
      - {measure: kernel.mean_ns, name: spmv, change: same}
    rivals:
      - id: bytes
        mechanism: The cost is in the bytes that are copied.
        control: more-bytes
        moves: {measure: copy.bytes, change: up}

  - id: bandwidth
    mechanism: The residual copy is limited by transfer bandwidth, so half the bytes take much less time.
    cause: pageable_copy
    treatment: half-bytes
    least_saving: 0.1
    predict:
      - {measure: copy.bytes, change: down, by: 0.5}
      - {measure: copy.total_ns, change: down, by: 0.25}
      - {measure: range.total_ns, name: copy-residual, change: down, by: 0.25}
    rivals:
      - id: waiting
        mechanism: The cost is in waiting for the GPU, however few bytes are copied.
        control: check-rarely
        moves: {measure: copy.count, change: down}
