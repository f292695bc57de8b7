# Each single-GPU cause, planted at three sizes, with its fix:
#   large    the fix saves most of the time
#   limited  another limit comes next, so it saves 10 to 60%
#   decoy    the suspicious call is there, and costs next to nothing
# The study tests gpuwhy's predictions (docs/accuracy.md), not these mechanisms. It names no rivals, so a claim
# whose saving is real stays inconclusive.
name: timeline-causes
question: Does the saving predicted from a trace match the saving that the fix then gives?

build:
  cuda: [../../kernels/timeline-causes/causes.cu]
  executable: causes
boundary:
  name: steps
  includes: every step of the pattern, until the GPU has finished
  excludes: creating the context, streams and graphs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 10, repetitions: 30}
capture: {repetitions: 5}
profile: {most: 0}
cpus: 2

variants:
  host-work:
    description: Works on the host before each launch.
    command: causes host_work slow steps={steps} host_us={host_us} kernel_us={kernel_us}
    baseline: host-work
    cases: &host-work
      - &host-work-large {size: large, steps: 20, host_us: 300, kernel_us: 50}
      - &host-work-limited {size: limited, steps: 20, host_us: 400, kernel_us: 260}
      - &host-work-decoy {size: decoy, steps: 20, host_us: 100, kernel_us: 400}
  host-work-fixed:
    description: Does no work between launches.
    command: causes host_work fixed steps={steps} host_us={host_us} kernel_us={kernel_us}
    baseline: host-work
    cases: *host-work

  blocking-sync:
    description: Reads the state back after each step.
    command: causes blocking_sync slow steps={steps} kernel_us={kernel_us} host_us={host_us}
    baseline: blocking-sync
    cases: &blocking-sync
      - &blocking-sync-large {size: large, steps: 100, kernel_us: 1, host_us: 0}
      - &blocking-sync-limited {size: limited, steps: 40, kernel_us: 110, host_us: 45}
      - &blocking-sync-decoy {size: decoy, steps: 5, kernel_us: 2000, host_us: 0}
  blocking-sync-fixed:
    description: Reads it back once.
    command: causes blocking_sync fixed steps={steps} kernel_us={kernel_us} host_us={host_us}
    baseline: blocking-sync
    cases: *blocking-sync

  allocation:
    description: Allocates and frees scratch memory at each step.
    command: causes allocation slow steps={steps} bytes={bytes} kernel_us={kernel_us}
    baseline: allocation
    cases: &allocation
      - &allocation-large {size: large, steps: 10, bytes: 67108864, kernel_us: 20}
      - &allocation-limited {size: limited, steps: 10, bytes: 8388608, kernel_us: 300}
      - &allocation-decoy {size: decoy, steps: 3, bytes: 4096, kernel_us: 8000}
  allocation-fixed:
    description: Allocates it once.
    command: causes allocation fixed steps={steps} bytes={bytes} kernel_us={kernel_us}
    baseline: allocation
    cases: *allocation

  launch-overhead:
    description: Launches each kernel by itself.
    command: causes launch_overhead slow steps={steps} kernel_us={kernel_us} last_us={last_us}
    baseline: launch-overhead
    cases: &launch-overhead
      - &launch-overhead-large {size: large, steps: 400, kernel_us: 0, last_us: 0}
      - &launch-overhead-limited {size: limited, steps: 300, kernel_us: 0, last_us: 900}
      - &launch-overhead-decoy {size: decoy, steps: 50, kernel_us: 150, last_us: 150}
  launch-overhead-fixed:
    description: Launches them as one graph.
    command: causes launch_overhead fixed steps={steps} kernel_us={kernel_us} last_us={last_us}
    baseline: launch-overhead
    cases: *launch-overhead

  pageable-copy:
    description: Uploads from pageable memory.
    command: causes pageable_copy slow steps={steps} bytes={bytes} kernel_us={kernel_us}
    baseline: pageable-copy
    cases: &pageable-copy
      - &pageable-copy-large {size: large, steps: 5, bytes: 33554432, kernel_us: 20}
      - &pageable-copy-limited {size: limited, steps: 8, bytes: 8388608, kernel_us: 1200}
      - &pageable-copy-decoy {size: decoy, steps: 20, bytes: 4096, kernel_us: 300}
  pageable-copy-fixed:
    description: Uploads from pinned memory.
    command: causes pageable_copy fixed steps={steps} bytes={bytes} kernel_us={kernel_us}
    baseline: pageable-copy
    cases: *pageable-copy

  stream-dependency:
    description: Makes independent streams take turns.
    command: causes stream_dependency slow steps={steps} lanes={lanes} events={events} kernel_us={kernel_us} first_us={first_us} fill_gpu={fill_gpu}
    baseline: stream-dependency
    cases: &stream-dependency
      - &stream-dependency-large {size: large, steps: 10, lanes: 4, events: 1, kernel_us: 200, first_us: 200, fill_gpu: 0}
      - &stream-dependency-limited {size: limited, steps: 15, lanes: 2, events: 0, kernel_us: 300, first_us: 120, fill_gpu: 0}
      - &stream-dependency-decoy {size: decoy, steps: 10, lanes: 2, events: 1, kernel_us: 400, first_us: 400, fill_gpu: 1}
  stream-dependency-fixed:
    description: Lets them run together.
    command: causes stream_dependency fixed steps={steps} lanes={lanes} events={events} kernel_us={kernel_us} first_us={first_us} fill_gpu={fill_gpu}
    baseline: stream-dependency
    cases: *stream-dependency

claims:
  - &host-work-claim
    id: host-work-large
    case: *host-work-large
    mechanism: The GPU idles while the host prepares each step.
    cause: host_work
    treatment: host-work-fixed
    least_saving: 0.1
    predict:
      - {measure: range.total_ns, name: prepare, change: down}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same}
  - {<<: *host-work-claim, id: host-work-limited, case: *host-work-limited}
  - {<<: *host-work-claim, id: host-work-decoy, case: *host-work-decoy}
  - &blocking-sync-claim
    id: blocking-sync-large
    case: *blocking-sync-large
    mechanism: Reading the state back makes the host wait at each step.
    cause: blocking_sync
    treatment: blocking-sync-fixed
    least_saving: 0.1
    predict:
      - {measure: api.calls, name: cudaStreamSynchronize, change: down}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same}
  - {<<: *blocking-sync-claim, id: blocking-sync-limited, case: *blocking-sync-limited}
  - {<<: *blocking-sync-claim, id: blocking-sync-decoy, case: *blocking-sync-decoy}
  - &allocation-claim
    id: allocation-large
    case: *allocation-large
    mechanism: Each step waits for cudaMalloc and cudaFree.
    cause: allocation
    treatment: allocation-fixed
    least_saving: 0.1
    predict:
      - {measure: api.calls, name: cudaFree, change: down}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same}
  - {<<: *allocation-claim, id: allocation-limited, case: *allocation-limited}
  - {<<: *allocation-claim, id: allocation-decoy, case: *allocation-decoy}
  - &launch-overhead-claim
    id: launch-overhead-large
    case: *launch-overhead-large
    mechanism: The kernels finish sooner than the host can launch them.
    cause: launch_overhead
    treatment: launch-overhead-fixed
    least_saving: 0.1
    predict:
      - {measure: api.calls, name: cudaLaunchKernel, change: down}
      - {measure: gpu.idle_ns, change: down}
      - {measure: kernel.count, change: same}
  - {<<: *launch-overhead-claim, id: launch-overhead-limited, case: *launch-overhead-limited}
  - {<<: *launch-overhead-claim, id: launch-overhead-decoy, case: *launch-overhead-decoy}
  - &pageable-copy-claim
    id: pageable-copy-large
    case: *pageable-copy-large
    mechanism: Uploads from pageable memory are slow.
    cause: pageable_copy
    treatment: pageable-copy-fixed
    least_saving: 0.1
    predict:
      - {measure: copy.total_ns, change: down}
      - {measure: copy.bytes, change: same}
      - {measure: kernel.count, change: same}
  - {<<: *pageable-copy-claim, id: pageable-copy-limited, case: *pageable-copy-limited}
  - {<<: *pageable-copy-claim, id: pageable-copy-decoy, case: *pageable-copy-decoy}
  - &stream-dependency-claim
    id: stream-dependency-large
    case: *stream-dependency-large
    mechanism: Independent streams take turns.
    cause: stream_dependency
    treatment: stream-dependency-fixed
    least_saving: 0.1
    predict:
      - {measure: gpu.busy_ns, change: down}
      - {measure: kernel.total_ns, change: same, within: 0.1}
      - {measure: kernel.count, change: same}
  - {<<: *stream-dependency-claim, id: stream-dependency-limited, case: *stream-dependency-limited}
  - {<<: *stream-dependency-claim, id: stream-dependency-decoy, case: *stream-dependency-decoy}
