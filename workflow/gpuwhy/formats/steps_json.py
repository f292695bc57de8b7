"""What the harness learnt of an unchanged program, as it writes that and as the gate keeps it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rank:
    """What is one rank's own."""

    rank: int
    first_step: int  # of those that were timed, counted from the program's start
    steps: int
    step_ns: float
    peak_bytes: int
    paused: dict[str, float]
    losses: list[str]


@dataclass(frozen=True)
class Found:
    """Of a job, the times are its slowest rank's, and the memory is the most that any took."""

    fault: str | None = None  # of the fixes
    step: str | None = None  # what ends a turn of the loop, in words
    loop: list[str] | None = None  # the user's lines that lead to that loop, from the outermost in
    cycle: int = 1  # the turns of a step: several where one in so many is long, as after a rollout
    steps: int = 0  # those that were timed
    # Where its batches are sorted by size: the first and the last of those, which every process is to time.
    same_steps: list[int] = field(default_factory=list)
    step_ns: float | None = None
    epoch_ns: float = 0.0  # the part of that which is the wait for the workers as each epoch starts
    aside_ns: float = 0.0  # the longest that was left out, since it also saved or evaluated
    rare_ns: float = 0.0  # a pause that took much of the time, but is in no cycle that could be timed
    waited_s: float = 0.0  # in vain for an optimizer's step, before another mark was taken
    warm_up_ns: int = 0  # what the steps before them took, beyond their usual time
    spared_ns: int = 0  # what they would have taken more, without the baseline's compiled code
    timed_s: float = 0.0  # from the program's start until they were timed, less `waited_s`
    compilations: int = 0
    peak_bytes: int = 0
    paused: dict[str, float] = field(default_factory=dict)  # by cause: its share of the timed steps
    host_scale: float | None = None  # what launching the models' work takes with no profiler, over that with one
    busy_scale: float | None = None  # what Python takes with autograd's threads off, over what it took with them
    own_site: str | None = None  # with no GPU: the user's slowest line, outside the models and the datasets
    has_lines: bool = False  # whether a site in the user's code is a statement, and not only its function
    losses: list[str] = field(default_factory=list)  # from the first backward pass on
    differences: dict[str, float] = field(default_factory=dict)  # what the fixes do to "outputs", "gradients", "loss"
    is_checked: bool = False  # whether those in outputs and gradients are its baseline's, whose models are the same
    obstacles: dict[str, str] = field(default_factory=dict)  # by fix: why it can't be made
    suspected: list[str] = field(default_factory=list)  # the fixes that are worth a try, whatever a trace shows
    is_random: bool = False  # whether a model draws random numbers
    models: int = 0  # the modules that the program itself calls
    calls_in_turn: float = 1.0  # of each of those, on average
    accumulates: bool = False  # whether a backward pass adds to gradients that are there
    last_model: int | None = None  # the number of one whose own backward pass comes only after another model's
    holders: list[str] = field(default_factory=list)  # the classes, such as dataclasses, in which they return tensors
    varies: bool = False  # whether a model's inputs keep changing shape
    forward_site: str | None = None  # the file and line from which its loss is worked out
    has_graphs: bool = False  # whether it replays CUDA graphs with no fix
    # The edits that fuse the attention in its own code: a file, a span of lines and columns, and the new text.
    own_attention: list[tuple[str, tuple[int, int, int, int], str]] = field(default_factory=list)
    attention_stays: str | None = None  # why some of that can't be fused
    # Likewise, those by which its batches are copied to the GPU without a wait.
    uploads: list[tuple[str, tuple[int, int, int, int], str]] = field(default_factory=list)
    own_functions: list[tuple[str, str]] = field(default_factory=list)  # by file and name: those worth compiling
    workers: int = 0  # of its loaders, the most
    most_workers: int = 0  # those that it has cores for, and that are worth starting in each epoch
    fetch_s: float = 0.0  # what it takes the unchanged program to make one step's batches
    changed_in_pass: str | None = None  # something that its dataset reads, and that it changed between two batches
    loader_share: float = 0.0  # of the timed steps, for which those workers were busy
    core_share: float = 0.0  # of its cores' time in those steps, what the process itself used
    observer_share: float | None = 0.0  # of them, what went on logging its files; None where nothing did that
    changes: str = ""  # a unified diff
    by_hand: list[str] = field(default_factory=list)  # the changes that have no exact place
    # Where the program ended by itself too soon: the turns after one was chosen to mark them, and those before.
    ended_after: int | None = None
    seen: int = 0
    next_loop: list[str] | None = None  # where it was only the loop that ended
    available: int | None = None  # `ended_after`, from an earlier start of the program
    has_pytorch: bool = True
    ran_on: bool = False  # with no PyTorch: whether it was still running when it was stopped
    world_size: int = 1
    ranks: list[Rank] = field(default_factory=list)  # those that were measured, where there are several

    @property
    def first_warm_up_ns(self) -> int:
        """With an empty cache."""
        return self.warm_up_ns + self.spared_ns
