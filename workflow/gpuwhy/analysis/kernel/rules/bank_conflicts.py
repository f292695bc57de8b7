"""A warp's threads hit one bank of shared memory, so one request is served in several passes."""

from collections.abc import Mapping

from gpuwhy.analysis.kernel import calibration, traffic
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio

NEEDS = ((m.WAVEFRONTS, m.SHARED_WAVEFRONTS), (m.IDEAL_WAVEFRONTS, m.CONFLICTS))
SAVING_NEEDS = (m.SMS,)
PARENTS = ("atomic_contention",)  # no padding parts the threads that are at one address
WATCH = {m.CONFLICTS: "down", m.SHARED_WAVEFRONTS: "down", m.stall("mio_throttle"): "down"}
LABEL = "shared-memory bank conflicts"
FIX = "Pad the shared array's rows, or swizzle its indices, so that a warp's threads fall in different banks."

LEAST_EXCESS = 0.1


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    total, excess = traffic.shared_wavefronts(kernel)
    if not total or excess < LEAST_EXCESS * total:
        return None

    def fixed(demand: Demand) -> Demand:
        measured_ns = calibration.utilisation(kernel).get("l1", 0) * kernel[m.DURATION]
        return demand.scaled(l1=1 - ratio(excess * traffic.wavefront_ns(kernel), measured_ns))

    return Found(
        f"Shared memory serves {total:,.0f} passes (wavefronts) where {total - excess:,.0f} would do.",
        Share(excess / total, "excess wavefronts", "shared wavefronts"),
        fixed,
        blame=lambda step: step.excess(m.WAVEFRONTS),
        blamed="excess wavefronts",
    )
