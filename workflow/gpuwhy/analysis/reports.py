"""Every summary table, by the name that `nsys stats` gives it."""

from collections.abc import Callable

import pyarrow as pa

from gpuwhy.analysis import projection, summaries
from gpuwhy.formats.traces.trace import Trace

REPORTS: dict[str, Callable[[Trace], pa.Table]] = {
    report.__name__: report
    for report in (
        summaries.cuda_api_sum,
        summaries.cuda_gpu_kern_sum,
        summaries.cuda_gpu_mem_time_sum,
        summaries.nvtx_sum,
        summaries.nvtx_pushpop_sum,
        projection.nvtx_gpu_proj_sum,
    )
}
