"""PageRank by power iteration: CUDA kernels launched through CuPy, on a seeded random graph."""

from typing import Any

import numpy as np
from gpuwhy.harness import Workload
from numpy.typing import NDArray

THREADS = 256  # as in pagerank.cu
DAMPING = 0.85
DANGLING_SHARE = 0.1
KERNELS = ("scale", "spmv", "dangling_mass", "combine", "residual")
RANGES = ("iteration", "scale", "spmv", "dangling-mass", "combine", "residual", "copy-residual")


class PageRank(Workload):
    def edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Sources and targets, sorted by target. The last tenth of the nodes have no successor."""
        nodes = self.params["nodes"]
        random = np.random.default_rng(self.params["seed"])
        targets = np.repeat(np.arange(nodes), random.poisson(self.params["degree"], nodes))
        return random.integers(0, int(nodes * (1 - DANGLING_SHARE)), len(targets)), targets

    def setup(self) -> None:
        import cupy

        nodes = self.params["nodes"]
        sources, targets = self.edges()
        degree = np.bincount(sources, minlength=nodes)
        self.offsets = cupy.asarray(np.searchsorted(targets, np.arange(nodes + 1)).astype(np.int32))
        self.sources = cupy.asarray(sources.astype(np.int32))
        self.inverse_degree = cupy.asarray(np.where(degree > 0, 1 / np.maximum(degree, 1), 0).astype(np.float32))
        self.uniform = cupy.asarray(np.full(nodes, 1 / nodes, np.float32))
        self.rank, self.next, self.share, self.received = (cupy.empty(nodes, np.float32) for _ in range(4))
        self.dangling = cupy.empty(1, np.float32)

        # The residual is the first float of a buffer, so that a variant can copy more or fewer bytes than its four.
        # Two bytes are its upper half: the same number as a bfloat16.
        count = self.params["copy_bytes"]
        self.change = cupy.asarray(np.zeros(max(count // 4, 1), np.float32))
        skipped = max(4 - count, 0)
        self.copied = self.change.view(np.uint8)[skipped : skipped + count]
        self.on_host = np.zeros(self.change.size, np.float32)
        self.landing = self.on_host.view(np.uint8)[skipped : skipped + count]

        module = cupy.RawModule(path=str(self.build / "pagerank.cubin"))
        self.kernels = [module.get_function(name) for name in KERNELS]

    def reset(self) -> None:
        self.rank.data.copy_from_device(self.uniform.data, self.uniform.nbytes)

    def run(self) -> None:
        n, damping = np.int32(self.params["nodes"]), np.float32(DAMPING)
        grid, block = (-(-int(n) // THREADS),), (THREADS,)
        scale, spmv, dangling_mass, combine, residual = self.kernels
        iteration, in_scale, in_spmv, in_dangling, in_combine, in_residual, in_copy = map(self.range, RANGES)
        iterations, check_every = self.params["iterations"], self.params["check_every"]
        for step in range(1, iterations + 1):
            with iteration:
                with in_scale:
                    scale(grid, block, (n, self.rank, self.inverse_degree, self.share, self.dangling, self.change))
                with in_spmv:
                    spmv(grid, block, (n, self.offsets, self.sources, self.share, self.received))
                with in_dangling:
                    dangling_mass(grid, block, (n, self.rank, self.inverse_degree, self.dangling))
                with in_combine:
                    combine(grid, block, (n, damping, self.received, self.dangling, self.next))
                with in_residual:
                    residual(grid, block, (n, self.rank, self.next, self.change))
                self.rank, self.next = self.next, self.rank
                if step % check_every == 0:
                    with in_copy:
                        self.copied.get(out=self.landing)
                    # A solver would stop here on convergence. This one goes on, so that all variants do equal work.
                    if not np.isfinite(self.on_host[0]):
                        raise ArithmeticError(f"the iteration diverged at step {step}")
        self.count("iterations", iterations)

    def outputs(self) -> list[Any]:
        return [self.next, self.share, self.received]

    def result(self) -> Any:
        return self.rank

    def reference(self) -> NDArray[np.float64]:
        """The same iterations on the CPU, in double precision, from the edge list."""
        nodes = self.params["nodes"]
        sources, targets = self.edges()
        degree = np.bincount(sources, minlength=nodes)
        rank = np.full(nodes, 1 / nodes)
        for _ in range(self.params["iterations"]):
            received = np.bincount(targets, weights=(rank / np.maximum(degree, 1))[sources], minlength=nodes)
            rank = (1 - DAMPING) / nodes + DAMPING * (received + rank[degree == 0].sum() / nodes)
        return rank
