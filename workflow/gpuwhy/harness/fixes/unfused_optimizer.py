"""Ask the optimizer for its fused kernel, or for `foreach` where it has none."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from gpuwhy.harness.fixes.fix import Keywords
from gpuwhy.harness.steps import places

FUSED = ("Adam", "AdamW", "SGD")
FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
MOST_DIFFERENT = 1e-3  # of an update
_OF_TRAINER = "adamw_torch"  # the optimizer of Trainer's that is replaced by its fused form
_CHECKED_STEPS, _CHECKED_SIZE = 3, 4096
_MAY_BE_SPARSE, _CLIPS = r"\bsparse=(?!False)", r"\bgradient_clip_val=(?!None)"
_CHOSEN_PRECISION = r"""\bprecision=(?!\d|["'][\w-]+["']\s*([,)]|$))"""  # by an option, and not written out


class FusedOptimizer(Keywords):
    name, words, cause = "fused_optimizer", "a fused optimizer", "unfused_optimizer"
    in_place_of: ClassVar[Mapping[str, str]] = {"optim": _OF_TRAINER}
    caution = (
        "Make these changes before a new training run. Resuming from an older checkpoint turns the fused optimizer off "
        "again, and raises an error if you use GradScaler."
    )

    def prepare(self) -> None:
        for name in (*FUSED, *FOREACH):
            self.passing(getattr(self.torch.optim, name), partial(_keywords, _keyword(name)))
        self.passing_to_trainer(lambda own: {"optim": "adamw_torch_fused"} if own.optim == _OF_TRAINER else {})

    def obstacle(self) -> str | None:
        names = {type(each).__name__ for each in self.program.optimizers}
        if not names & {*FUSED, *FOREACH}:
            return f"PyTorch has no fused kernel for {' or '.join(sorted(names))}" if names else "there is no optimizer"
        is_fused = not self.is_applied and len(self._fused()) == len(self.program.optimizers)
        return "the optimizer is fused already" if is_fused else None

    def later_harm(self) -> str | None:
        """Where a layer is sparse already, the steps show whether its optimizer is one of those that are fused."""
        layers = (part for model in self.program.models for part in model.module.modules())
        where = self.program.edits.in_words
        if not any(vars(each).get("sparse") for each in layers) and (sites := places.anywhere(_MAY_BE_SPARSE)):
            return f"{where(sites[0])} may make sparse gradients, which a fused optimizer refuses"
        if places.anywhere(_CLIPS) and (sites := places.anywhere(_CHOSEN_PRECISION)):
            return f"{where(sites[0])} may choose mixed precision, where Lightning can't clip with a fused optimizer"
        return None

    def took_effect(self) -> bool:
        return self.is_made and any(self._fused())

    def _fused(self) -> list[Any]:
        ours = (each for each in self.program.optimizers if type(each).__name__ in (*FUSED, *FOREACH))
        return [each for each in ours if each.defaults.get(_keyword(type(each).__name__))]

    def fault(self) -> str | None:
        for optimizer in self._fused():
            new, old = (self._update(optimizer, is_fused) for is_fused in (True, False))
            if not (difference := float((new - old).norm() / old.norm())) <= MOST_DIFFERENT:
                return f"the updates of {type(optimizer).__name__} change by {difference:.1%}"
        return None

    def _update(self, optimizer: Any, is_fused: bool) -> Any:
        """What its first group's settings do to a made-up parameter. It starts at zero, so no digit is lost."""
        torch, group = self.torch, optimizer.param_groups[0]
        with torch.inference_mode(False):
            weight = torch.zeros(_CHECKED_SIZE, device=group["params"][0].device, requires_grad=True)
            (own := type(optimizer)([weight])).param_groups[0].update(group, params=[weight], lr=1e-3)
            own.param_groups[0].update({} if is_fused else {"fused": False, "foreach": False})
            torch.manual_seed(0)
            for _ in range(_CHECKED_STEPS):
                weight.grad = torch.randn_like(weight)
                own.step()
        return weight.detach()


def _keyword(name: str) -> str:
    return "fused" if name in FUSED else "foreach"


def _keywords(keyword: str, given: dict[str, Any]) -> dict[str, Any]:
    if given.get(keyword) or given.get("differentiable"):
        return {}
    # An option may turn `foreach` on in another run, and PyTorch refuses both at once.
    return {keyword: True, **({"foreach": None} if keyword == "fused" and "foreach" in given else {})}


FIXES = (FusedOptimizer,)
