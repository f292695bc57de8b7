"""What is known of each model of GPU, from its maker's data sheet. A name is matched whole, or not at all."""

import csv
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

ARITHMETICS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")


@dataclass(frozen=True)
class Link:
    """How a card is joined to its host."""

    kind: str
    lanes: int
    lane_gb_s: float  # what a pinned copy reaches: about three quarters of the signalling rate

    @property
    def gb_s(self) -> float:
        return self.lanes * self.lane_gb_s

    def __str__(self) -> str:
        return f"{self.kind} x{self.lanes}" if self.lanes > 1 else self.kind


@dataclass(frozen=True)
class Card:
    model: str
    link: Link


def pcie(generation: int, lanes: int = 16) -> Link:
    return Link(f"PCIe {generation}", lanes, 0.75 * 2 ** (generation - 3))


_MODELS = {
    pcie(3): """K40m, K40c, K80, M40, M60, P4, P40, P100, V100, V100S, T4, T4G, T400, T600, T1000,
        Quadro P1000, Quadro P2000, Quadro P4000, Quadro P5000, Quadro P6000, Quadro GP100, Quadro GV100,
        Quadro T1000, Quadro T2000, Quadro RTX 3000, Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000,
        TITAN X, TITAN Xp, TITAN V, TITAN RTX, GTX TITAN X, GTX 960, GTX 970, GTX 980, GTX 980 Ti,
        GTX 1050, GTX 1050 Ti, GTX 1060, GTX 1070, GTX 1070 Ti, GTX 1080, GTX 1080 Ti,
        GTX 1650, GTX 1650 Ti, GTX 1650 SUPER, GTX 1660, GTX 1660 Ti, GTX 1660 SUPER,
        RTX 2060, RTX 2060 SUPER, RTX 2070, RTX 2070 SUPER, RTX 2080, RTX 2080 SUPER, RTX 2080 Ti, MI25, VII""",
    pcie(4, 8): """A2, RTX A400, RTX A1000, RTX 1000 Ada, RTX 2000 Ada, RTX 3050, RTX 3050 Ti,
        RTX 4050, RTX 4060, RTX 4060 Ti, RX 6600, RX 6600 XT, RX 6650 XT, RX 7600, RX 7600 XT""",
    pcie(4): """A10, A10G, A30, A40, A100, A800, L2, L4, L20, L40, L40S,
        RTX A2000, RTX A3000, RTX A4000, RTX A4500, RTX A5000, RTX A5500, RTX A6000,
        RTX 3000 Ada, RTX 3500 Ada, RTX 4000 Ada, RTX 4000 SFF Ada, RTX 4500 Ada, RTX 5000 Ada, RTX 5880 Ada,
        RTX 6000 Ada, RTX 3060, RTX 3060 Ti, RTX 3070, RTX 3070 Ti, RTX 3080, RTX 3080 Ti, RTX 3090, RTX 3090 Ti,
        RTX 4070, RTX 4070 SUPER, RTX 4070 Ti, RTX 4070 Ti SUPER, RTX 4080, RTX 4080 SUPER, RTX 4090, RTX 4090 D,
        MI50, MI60, MI100, MI210, MI250, MI250X, PRO W6800, PRO W7800, PRO W7900, RX 6700 XT, RX 6800, RX 6800 XT,
        RX 6900 XT, RX 6950 XT, RX 7700 XT, RX 7800 XT, RX 7900 GRE, RX 7900 XT, RX 7900 XTX""",
    pcie(5, 8): "RTX 5050, RTX 5060, RTX 5060 Ti, RTX PRO 2000 Blackwell, RTX PRO 4000 Blackwell SFF",
    pcie(5): """H20, H100, H200, H800, B100, B200, B300, RTX 5070, RTX 5070 Ti, RTX 5080, RTX 5090, RTX 5090 D,
        RTX PRO 4000 Blackwell, RTX PRO 4500 Blackwell, RTX PRO 5000 Blackwell, RTX PRO 6000 Blackwell,
        MI300X, MI308X, MI325X, MI350X, MI355X, RX 9060 XT, RX 9070, RX 9070 XT, AI PRO R9700""",
    Link("NVLink-C2C", 1, 300): "GH200, GB200, GB300",
}
_CARDS = {
    model.upper(): Card(model, link) for link, models in _MODELS.items() for model in map(str.strip, models.split(","))
}
# Words of a name that don't change the model.
_BESIDES = re.compile(
    r"""\b(NVIDIA|AMD|TESLA|GEFORCE|GRID|INSTINCT|RADEON|GPU|GENERATION  # the brand
        |SXM\d?|PCIE|NVL|OAM|DGXS|FHHL|LS|AC|PG\d+\ \d+|(SERVER|(MAX\ Q\ )?WORKSTATION)?\ EDITION  # the board
        |\d+\ ?GB?|HBM\d?E?|3E  # its memory
        |MIG\ .*|VF|\d+[CQ]  # a share of it
    )\b""",
    re.VERBOSE,
)
_LAPTOP = re.compile(r"\b(LAPTOP|MOBILE|WITH MAX Q DESIGN)\b")
_LAPTOP_LANES = 8  # its maker decides, and most wire this many


@dataclass(frozen=True)
class Peaks:
    model: str
    bytes_s: float
    # By arithmetic, where the card has it. They are dense. fp32 is without tensor cores, and fp16 is only with them.
    flops: dict[str, float]

    @property
    def has_tensor_cores(self) -> bool:
        return "fp16" in self.flops

    @property
    def has_tf32(self) -> bool:
        return "tf32" in self.flops

    @property
    def has_bf16(self) -> bool:
        return "bf16" in self.flops


def peaks(name: str) -> Peaks | None:
    """None for an unknown card, and for a share of one or a laptop's, whose peaks depend on how it is set up."""
    card, words = find(name), set(re.split(r"[\W_]+|(?<=\d) ?(?=GB)", re.sub(r"\b(SXM)\d", r"\1", name.upper())))
    if "MIG" in words:
        return None
    for row in _peak_rows():
        fits = card and row["model"] == card.model and words.issuperset(row["board"].split())
        if fits or (name and name in row["names"].split(";")):
            flops = {key: float(row[key]) * 1e12 for key in ARITHMETICS if row[key]}
            return Peaks(f"{row['model']} {row['board']}".strip(), float(row["gb_s"]) * 1e9, flops)
    return None


@cache
def _peak_rows() -> list[dict[str, str]]:
    lines = Path(__file__).with_name("peaks.csv").read_text().splitlines()
    return list(csv.DictReader((line for line in lines if not line.startswith("#")), restval=""))


def find(name: str) -> Card | None:
    """The card that a driver calls `name`. Of `MI250X/MI250`, the first is taken."""
    words, is_laptop = _LAPTOP.subn("", _BESIDES.sub("", re.sub(r"[\W_]+", " ", name.partition("/")[0].upper())))
    card = _CARDS.get(" ".join(words.split()))
    if card and is_laptop:
        return Card(f"{card.model} Laptop", replace(card.link, lanes=_LAPTOP_LANES))
    return card
