"""What gpuwhy and a measured process tell each other. `docs/protocol.md` describes it for other languages."""

VERSION = 1

# Environment variables, set for every measured process.
MODE = "GPUWHY_MODE"  # gate, timing, capture, profile, operators or reference
WARMUPS = "GPUWHY_WARMUPS"
REPETITIONS = "GPUWHY_REPETITIONS"
BATCH = "GPUWHY_BATCH"  # runs in one repetition; its times and counters are reported for one
GRAPH = "GPUWHY_GRAPH"  # 1: capture those runs into a CUDA graph once, and replay it
EVICT = "GPUWHY_EVICT"  # for a cold cache: the PTX file of the kernel to run before each repetition; else empty
LOADS = "GPUWHY_LOADS"  # a JSON list of requests a second: one more repetition at each; set only in a sweep
PARAMS = "GPUWHY_PARAMS"  # a JSON object
BUILD = "GPUWHY_BUILD"  # the folder of the kept binaries
DEVICE = "GPUWHY_DEVICE"
REPORT = "GPUWHY_REPORT"  # where the process writes its JSON

# In a Python workload's parameters, {SPELLED: [3.1, "3.10"]} is a number that prints as it was typed.
SPELLED = "gpuwhy-spelled"

# The NVTX range around each measured repetition.
REPETITION_RANGE = "gpuwhy-repetition"
# Those around a request's service, and around its two phases: up to its first token, and from there to its end.
REQUEST_RANGE, FIRST_PHASE_RANGE, LATER_PHASE_RANGE = "gpuwhy-request", "gpuwhy-first-token", "gpuwhy-later-tokens"

# A Python workload's results, saved beside its JSON for the gate.
BEFORE, AFTER, REFERENCE = "before.npz", "after.npz", "reference.npz"
# The PyTorch profiler's trace, saved there too in the mode `operators`.
OPERATORS = "operators.json"

# For a study with `steps`: a JSON object that says what to do with the unchanged program. See steps/start.py.
STEPS = "GPUWHY_STEPS"
# Such a process writes these beside its JSON: what it learnt of the program, and the changes to make to its source.
FOUND, PATCH, CHANGES = "steps.json", "changes.patch", "changes.diff"
TO_PASTE = "changes.json"  # the same changes, for a timed process to make as it loads those files
# Beside its trace, when each of the user's lines ran. Those times count from the end of its first such frame.
LINES, LINES_ORIGIN = "lines.json", "<built-in function monotonic_ns>"
# It says here that it has begun to import PyTorch, which exception ended it, and that it has nothing more to do.
HAS_PYTORCH, CRASH, FINISHED = "has-pytorch", "crash.txt", "finished"
# Of a program's processes, the one that makes this file is measured.
MEASURING = "measuring"
# In a job, each rank writes its JSON, its findings and its trace to RANKS/<its number>/. One that crashes says so.
RANKS, RANK_CRASHED = "ranks", "rank-crashed"
LEAST_AVAILABLE = 10  # steps of a loop: a warm-up, three to time, and those to trace
STEP_RANGE, DELAY_RANGE = "ProfilerStep", "gpuwhy-delay"
TOKEN_STEP = "one generated token"  # what ends a step under generate(), in words
NO_EFFECT = "had no effect"  # in a fault, after the name of a fix
OTHER_NUMBERS = "on the same weights and batch"  # begins the fault of a fix that changes them too much
DELAYED_BATCHES = "delayed batches"  # a counter
