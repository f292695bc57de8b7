"""The operators and functions behind a diagnosis, as `attribution.json` holds them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Function:
    name: str
    file: str | None  # None for a built-in
    line: int | None  # of its `def`


@dataclass(frozen=True)
class SiteShare:
    """A function and an operator, with that operator's commonest shapes."""

    function: Function | None
    library: Function | None
    operator: str | None
    before_operator: bool
    shapes: str | None
    other_shapes: int
    share: float


@dataclass(frozen=True)
class FunctionShare:
    function: Function
    library: Function | None
    share: float
    share_in_operators: float


@dataclass(frozen=True)
class FindingSites:
    cause: str
    sites: list[SiteShare]


@dataclass(frozen=True)
class GroupSites:
    kind: str
    cause: str
    producer: str
    consumer: str
    range: str | None
    sites: list[SiteShare]


@dataclass(frozen=True)
class KernelSites:
    name: str
    total_ns: int
    share: float
    sites: list[SiteShare]


@dataclass(frozen=True)
class Attribution:
    """`findings` and `groups` are in the order of the diagnosis's own."""

    kind: str = "attribution"
    findings: list[FindingSites] = field(default_factory=list)
    groups: list[GroupSites] = field(default_factory=list)
    kernels: list[KernelSites] = field(default_factory=list)
    launches: int = 0
    matched: int = 0
    functions: list[FunctionShare] = field(default_factory=list)
    operators: list[SiteShare] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
