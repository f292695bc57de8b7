"""Turn off anomaly mode, launches that wait, and the checks of distributions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import Fix, Setting
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

BLOCKING = "CUDA_LAUNCH_BLOCKING"


class NoDebugChecks(Fix):
    name, words, cause = "no_debug_checks", "debug checks off", "debug_checks"
    no_effect = f"neither anomaly mode nor {BLOCKING} is on"
    suspicion = f"Anomaly mode or {BLOCKING} is on. Turn it off, except while you look for a bug."

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        self._anomaly_sites: list[places.Site | None] = []
        self._blocking_sites: list[places.Site | None] = []
        if is_applied:  # the program may set it before it imports PyTorch
            self._keep_out_variable()

    def _keep_out_variable(self) -> None:
        usual = os.putenv
        if os.environ.get(BLOCKING) == "1":
            os.unsetenv(BLOCKING)
            self._blocking_sites.append(None)

        def putenv(name: Any, value: Any) -> None:
            if os.fsdecode(name) == BLOCKING and os.fsdecode(value) == "1":
                self._blocking_sites.append(places.site())
            else:
                usual(name, value)

        os.putenv = putenv

    def prepare(self) -> None:
        usual = self.torch.set_anomaly_enabled

        def set_enabled(enabled: bool, check_nan: bool = True) -> None:
            is_check = enabled and check_nan  # the compiler turns the mode on too, for its stacks alone
            if is_check and (site := places.site()) not in self._anomaly_sites:
                self._anomaly_sites.append(site)
            usual(enabled and not (is_check and self.is_applied), check_nan)

        self.torch.set_anomaly_enabled = set_enabled

    watch = prepare

    def is_suspected(self) -> bool:
        return bool(self._anomaly_sites) or (self.program.on_gpu and os.environ.get(BLOCKING) == "1")

    def took_effect(self) -> bool:
        return bool(self._anomaly_sites or self._blocking_sites)

    def note_edits(self) -> None:
        for site in self._anomaly_sites:
            self.program.edits.remove(site, r"[\w.]*detect_anomaly\(.*\)", "Turn off `detect_anomaly`")
        for site in self._blocking_sites:
            self.program.edits.remove(site, rf"[\w.]*environ.*{BLOCKING}.*", f"Unset {BLOCKING} wherever you set it")


class NoDistributionChecks(Setting):
    name, words, cause = "no_distribution_checks", "no checks in torch.distributions", "debug_checks"
    no_effect = "the program turns the checks on again"
    line = "torch.distributions.Distribution.set_default_validate_args(False)"

    def took_effect(self) -> bool:
        return not self.torch.distributions.Distribution._validate_args


FIXES = (NoDebugChecks, NoDistributionChecks)
