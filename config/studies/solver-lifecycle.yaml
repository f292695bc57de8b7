name: solver-lifecycle
question: How much of a fresh conjugate-gradient solve is its handle, workspace and allocations, and what would reuse gain?

params: {seed: 20261015, rtol: 1e-8, atol: 1e-12, lifecycle: fresh, method: device, width: 1}
cases: [{n: 1024}]
boundary:
  name: fresh solve
  includes: making the handle, the 4 MiB workspace and all scratch memory; the matrix snapshot and Jacobi set-up; the iterations; and destroying it all
  excludes: creating the context and the stream, uploading the system, and checking the result
timing: {processes: 8, warmups: 3, repetitions: 60, seed: 20261015}
capture: {repetitions: 10, trace: [cublas]}
profile: {most: 0}
cpus: 1
threads: 1

variants:
  # The campaign: ten captures.
  cublas-device:
    <<: &compiled
      command: ["{build}/solver", "{lifecycle}", "{method}", "{n}", "{seed}", "{rtol}", "{atol}", "{width}"]
      build:
        command:
          - sh
          - ../../kernels/solver-lifecycle/build.sh
          - ../../kernels/solver-lifecycle/solver.cu
          - ../../kernels/solver-lifecycle/solver
          - -arch=native
        outputs: [../../kernels/solver-lifecycle/solver]
      gate: {compare: harness}
    description: cuBLAS, with its scalars on the device.
    cases: [{n: 1024}, {n: 64}, {n: 256}, {n: 2048}]
  cublas-host:
    <<: *compiled
    description: cuBLAS, with its scalars on the host.
    params: {method: host}
  own-kernels:
    <<: *compiled
    description: Two kernels of its own an iteration, and no cuBLAS.
    params: {method: own}
    boundary:
      name: fresh solve with no library
      includes: allocating all scratch memory, the matrix snapshot and Jacobi set-up, the iterations, and freeing it all
      excludes: a handle and a workspace, which it does not need; the context, the upload and the check
  pytorch-eager:
    description: Eager PyTorch with its caching allocator off, so that each tensor is a cudaMalloc and a cudaFree.
    workload: ../../kernels/solver-lifecycle/eager.py:Eager
    env: {PYTORCH_NO_CUDA_MEMORY_CACHING: "1"}
    gate: {compare: result, atol: 1e-8}
    boundary:
      name: fresh tensors
      includes: allocating and freeing every tensor, the matrix snapshot and Jacobi set-up, and the iterations
      excludes: the handle and the workspace, which PyTorch keeps; the context, the upload and the check

  # Probes. Each is its own baseline: it is no solve, and its time is not a part of one.
  workspace-device:
    <<: *compiled
    description: Constructs and destroys the solver, with its scalars on the device.
    params: {lifecycle: workspace}
    baseline: workspace-device
    boundary: &workspace
      name: workspace only
      includes: making and destroying the handle, the 4 MiB workspace and the vectors
      excludes: the matrix snapshot, the Jacobi set-up and the iterations
  workspace-host:
    <<: *compiled
    description: Constructs and destroys the solver, with its scalars on the host.
    params: {lifecycle: workspace, method: host}
    baseline: workspace-host
    boundary: *workspace
  prepare-only:
    <<: *compiled
    description: Takes the matrix snapshot, and sets up the preconditioner.
    params: {lifecycle: prepare}
    baseline: prepare-only
    boundary:
      name: prepare only
      includes: allocating, filling and freeing the matrix snapshot and the inverse diagonal
      excludes: the handle, the workspace and the iterations

  # The claims' two treatments, and a control.
  reused:
    <<: *compiled
    description: Keeps the handle, the workspace and the memory from one solve to the next.
    params: {lifecycle: reused}
    boundary: &reused
      name: reused solve
      includes: the matrix snapshot and Jacobi set-up, and the iterations
      excludes: making and destroying the handle, the workspace, the memory and any graph; the context, the upload and the check
  reused-graph:
    <<: *compiled
    description: Reuses them too, and launches each iteration as one CUDA graph.
    params: {lifecycle: reused, method: graph}
    baseline: reused
    boundary: *reused
  reused-more-bytes:
    <<: *compiled
    description: Reuses them too, and reads four times the bytes in each matvec.
    params: {lifecycle: reused, width: 4}
    baseline: reused
    boundary: *reused

claims:
  - id: reuse
    mechanism: Each fresh solve makes and destroys a handle, a workspace and its memory, while the GPU idles.
    cause: allocation
    treatment: reused
    least_saving: 0.25
    predict:
      - {measure: api.calls, name: cudaMalloc, change: down, by: 1}
      - {measure: range.count, name: cublasCreate, change: down, by: 1}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same}
      - {measure: counter, name: matvecs, change: same}
    rivals:
      - id: read-backs
        mechanism: The time goes into waiting for scalars to come back to the host.
        control: cublas-host
        moves: {measure: api.calls, name: cudaStreamSynchronize, change: up, by: 0.5}

  - id: launch-overhead
    mechanism: Once the resources are reused, an iteration's kernels finish sooner than the host can launch them.
    cause: launch_overhead
    treatment: reused-graph
    least_saving: 0.25
    predict:
      - {measure: api.calls, change: down, by: 0.5}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same, within: 0.1}
      - {measure: counter, name: matvecs, change: same}
    rivals:
      - id: matrix-bytes
        mechanism: The time goes into reading the matrix.
        control: reused-more-bytes
        moves: {measure: kernel.total_ns, change: up, by: 0.1}
