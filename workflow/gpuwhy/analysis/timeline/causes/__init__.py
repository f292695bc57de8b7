"""One module a cause. Each has SCOPE, FIX (the usual fix, in words) and `predict`, which replays that fix."""

# The modules' names. They are listed, not imported, so that checking a study file loads no analysis.
NAMES = (
    "host_work",
    "blocking_sync",
    "allocation",
    "launch_overhead",
    "pageable_copy",
    "page_faults",
    "stream_dependency",
    "collective_wait",
)
