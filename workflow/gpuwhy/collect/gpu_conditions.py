"""What the GPUs went through while a process was timed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

from gpuwhy.errors import GpuwhyError
from gpuwhy.study.model import Study, Subject
from gpuwhy.toolchain import gpu, machine, tenants, visible_cards


@contextmanager
def gpus(study: Study, subject: Subject) -> Iterator[dict[str, Any]]:
    """Yields fields of the process's record, which are filled in as the block ends.

    A program may pick its cards itself, so all are watched. Those that it was seen on count, or else its device 0.
    """
    own = machine.card(subject) if study.device == "cuda" else None
    cards = list(dict.fromkeys([own, *visible_cards.on_machine()])) if own else []
    seen: dict[str, Any] = {}
    before, watches = {card: _read(card) for card in cards}, {}
    with ExitStack() as stack:
        for card in cards:
            with gpu.on(card):
                watches[card] = stack.enter_context(tenants.Watch(waits=card == own))
        yield seen
    used = [card for card in cards if watches[card].saw_ours] or cards[:1]
    if own and own not in used and (ran := _name(used[0])) != _name(own):
        raise GpuwhyError(
            f'{study.path}: variant "{subject.variant}" ran on the {ran}, but is recorded on its CUDA device 0, the '
            f"{_name(own)}. Choose its card with {visible_cards.DEVICES} in its `env`, and not inside the program."
        )
    after = {card: _read(card) for card in used}
    throttled: dict[str, int] = {}
    for card in used:
        for name, total in after[card][1].items():
            throttled[name] = max(throttled.get(name, 0), total - before[card][1].get(name, total))
    seen |= {
        "gpu_before": _worst([before[card][0] for card in used]),
        "gpu_after": _worst([after[card][0] for card in used]),
        "throttled_ns": throttled,
        "other_processes": max((watches[card].most for card in used), default=0),
    }


def _read(card: visible_cards.Card) -> tuple[gpu.State | None, dict[str, int]]:
    with gpu.on(card):
        return gpu.state(), gpu.throttled_ns()


def _name(card: visible_cards.Card) -> str | None:
    with gpu.on(card):
        return found.name if (found := gpu.find()) else None


def _worst(read: Sequence[gpu.State | None]) -> dict[str, Any] | None:
    """The first card's clocks, with any card's throttling and tenants."""
    if not (states := list(filter(None, read))):
        return None
    throttled = tuple(dict.fromkeys(reason for state in states for reason in state.throttled))
    others = max((state.other_processes for state in states if state.other_processes is not None), default=None)
    return asdict(replace(states[0], throttled=throttled, other_processes=others))
