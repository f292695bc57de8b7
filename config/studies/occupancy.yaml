name: occupancy
question: Why does reserving shared memory that it never uses slow a blur?

command: blur
build:
  cuda: [../../kernels/occupancy/blur.cu]
  executable: blur
  flags: ["-DSHARED_KIB={shared_kib}"]
params: {shared_kib: 56}
boundary:
  name: launch
  includes: one launch of the kernel, until the GPU has finished
  excludes: creating the context, uploading the inputs, and checking the result
gate: {compare: harness}
timing: {processes: 4, warmups: 20, repetitions: 60}
cpus: 2

variants:
  reserved:
    description: Reserves 56 KiB a block, so that four blocks fit an H100's SM.
  fitted:
    description: Reserves the 2 KiB that it uses.
    params: {shared_kib: 2}
  less-reserved:
    description: Reserves 46 KiB, which leaves L1 more room, and still fits only four blocks.
    params: {shared_kib: 46}

claims:
  - id: warps
    mechanism: The reservation halves the warps on an SM, and too few loads are in flight to cover DRAM's latency.
    cause: theoretical_occupancy
    treatment: fitted
    least_saving: 0.15
    predict:
      - {measure: kernel.metric, name: blur, metric: sm__warps_active.avg.per_cycle_active, change: up, by: 0.6}
      - {measure: kernel.metric, name: blur, metric: smsp__warps_eligible.avg.per_cycle_active, change: up, by: 0.3}
      - {measure: kernel.metric, name: blur, metric: smsp__inst_executed.sum, change: same}
      - {measure: gpu.event_ns, change: down, by: 0.15}
    rivals:
      - id: cache
        mechanism: Shared memory is carved out of L1, and it is the smaller L1 that costs.
        control: less-reserved
        moves: {measure: kernel.metric, name: blur, metric: launch__shared_mem_config_size, change: down, by: 0.1}
