"""The part `trial` of claims.json: what each fix did to an unchanged program, and what to change in it."""

from dataclasses import dataclass, field

NO_TIME = "it did not fit in the time that was left"
NO_VARIANT = "the study has no variant with it"


@dataclass(frozen=True)
class Gain:
    """One variant against another. With one process of each, it is from their gates, and has no interval."""

    old_ns: float
    new_ns: float
    saving: float
    ci_low: float | None
    ci_high: float | None
    processes: int
    in_each: list[float] = field(default_factory=list)  # the saving in each block of the timing


@dataclass(frozen=True)
class Tried:
    variant: str
    fixes: list[str]  # those that it adds
    words: str
    on_top_of: list[str]  # the fixes, in words, that its baseline has
    predicted_saving: float | None  # from its baseline's trace, before it ran
    gain: Gain | None
    fault: str | None
    is_kept: bool
    differences: dict[str, float]  # from the unchanged program: in "outputs", "gradients" and "loss"
    compile_ns: int
    peak_bytes: int


@dataclass(frozen=True)
class Total:
    variant: str
    fixes: list[str]
    words: str
    lowers_precision: bool
    gain: Gain
    compile_ns: int
    peak_bytes: int
    changes: str  # a unified diff
    patch: str | None  # the file that holds it, in the results
    by_hand: list[str]
    ran_as_patched: bool = False  # whether the timed processes ran those very changes


@dataclass(frozen=True)
class Left:
    """A finding that remains."""

    cause: str
    label: str
    saving: float | None  # predicted, of the step with the recommended fixes; None where no trace shows its cost
    site: str | None
    summary: str
    fix: str
    code: str | None
    reason: str | None  # why gpuwhy did not make a fix that it has; None where only the user can
    is_line: bool = False  # whether the site is the statement's, and not only its function's


@dataclass(frozen=True)
class Trial:
    step: str  # what marks one
    step_ns: float
    peak_bytes: int
    gpu_busy_share: float | None
    trains: bool
    is_traced: bool
    tried: list[Tried]
    totals: list[Total]
    left: list[Left]
    ranks: int = 1  # those that were measured
    late: list[str] = field(default_factory=list)  # a sentence for each rank that the others wait for
    tried_same_precision: bool = True  # false if each variant lowered it, though other fixes might have gained
    aside_ns: float = 0.0  # the longest step that was not timed, since it also saved or evaluated
    rare_ns: float = 0.0  # a pause that took much of the time, but is in no cycle that could be timed
    cycle: int = 1  # the loop's turns in a step, each of which ends with `step`
    first_step_ns: float = 0.0  # in the first process, before `step_ns` was timed
    waited_s: float = 0.0  # in vain for a step of its optimizer, so that `step` is of what it does before training
    loop: str | None = None  # the file and line of the one that was timed, or of the call of a library that has it
    same_steps: list[int] = field(default_factory=list)  # with sorted batches: the first and the last that were timed
    has_budget: bool = True  # false where the user chose the variants
