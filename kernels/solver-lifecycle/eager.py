"""The same solver in eager PyTorch, on the system that system.hpp makes."""

import numpy as np
from gpuwhy.harness import Workload
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
DIAGONAL = 6.0


def uniform(seed: int, count: int) -> Doubles:
    """The start of SplitMix64's sequence, in [-1, 1)."""
    z = np.uint64(seed) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    top_bits: Doubles = ((z ^ (z >> np.uint64(31))) >> np.uint64(11)).astype(np.float64)
    return top_bits * 2.0**-52 - 1


def system(n: int, seed: int) -> tuple[Doubles, Doubles]:
    values = uniform(seed, n * n + 2 * n)
    upper = np.triu(values[: n * n].reshape(n, n), 1) / np.sqrt(n)
    scale = 3 + 2 * values[n * n : n * n + n]
    return np.outer(scale, scale) * (upper + upper.T + DIAGONAL * np.eye(n)), values[n * n + n :].copy()


class Eager(Workload):
    def setup(self) -> None:
        import torch  # here, so that the process that makes the reference starts quickly

        self.host_a, self.host_b = system(self.params["n"], self.params["seed"])
        self.tolerance = max(self.params["rtol"] * float(np.linalg.norm(self.host_b)), self.params["atol"])
        device = self.params.get("device", "cuda")
        self.a, self.b = (torch.from_numpy(values).to(device) for values in (self.host_a, self.host_b))
        self.x = torch.empty_like(self.b)

    def run(self) -> None:
        with self.range("prepare"):
            a = self.a.clone()
            inverse = a.diagonal().reciprocal()
        with self.range("iterate"):
            self.x.zero_()
            r = self.b.clone()
            p = inverse * r
            rz = r.dot(p)
            for _ in range(len(r)):
                q = a.mv(p)
                alpha = rz / p.dot(q)
                self.x += alpha * p
                r -= alpha * q
                z = inverse * r
                rz, last_rz = r.dot(z), rz
                p = z + rz / last_rz * p
                self.count("iterations")
                self.count("matvecs")
                if not r.dot(r).item() > self.tolerance**2:
                    break

    def outputs(self) -> list[object]:
        return [self.x]

    def result(self) -> float:
        """The true residual over the norm of b, from the host's own matrix."""
        residual = self.host_b - self.host_a @ self.x.cpu().numpy()
        return float(np.linalg.norm(residual) / np.linalg.norm(self.host_b))

    def reference(self) -> float:
        return 0.0
