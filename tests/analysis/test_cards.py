import json

import pytest
from gpuwhy.analysis import cards
from gpuwhy.analysis.timeline.causes.pageable_copy import pinned_rate
from gpuwhy.formats.traces import kineto

# As drivers print them, by the link in their data sheets.
NAMES = {
    "PCIe 3 x16": [
        *("Quadro RTX 5000", "Quadro RTX 4000", "Tesla T4", "NVIDIA T400 4GB", "Tesla V100-SXM2-32GB", "GRID T4-16Q"),
        *("Tesla V100S-PCIE-32GB", "NVIDIA GeForce GTX 1660 SUPER", "GeForce RTX 2080 Ti", "NVIDIA TITAN RTX"),
    ],
    "PCIe 3 x8": ["Quadro RTX 5000 with Max-Q Design"],
    "PCIe 4 x16": [
        *("NVIDIA RTX 5000 Ada Generation", "NVIDIA RTX A4000", "NVIDIA RTX A5000", "NVIDIA A10", "NVIDIA A10-24Q"),
        *("NVIDIA A100-PG509-200", "NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM4-40GB MIG 3g.20gb", "NVIDIA L4"),
        *("NVIDIA L40S", "NVIDIA GeForce RTX 4070 Ti SUPER", "AMD Instinct MI250X/MI250", "AMD Radeon RX 7900 XTX"),
    ],
    "PCIe 4 x8": ["NVIDIA RTX A1000", "NVIDIA A2", "NVIDIA GeForce RTX 4060 Ti", "NVIDIA GeForce RTX 4090 Laptop GPU"],
    "PCIe 5 x16": [
        *("NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL", "NVIDIA H200", "NVIDIA H20-3e", "NVIDIA B300 SXM6 AC"),
        *("NVIDIA GeForce RTX 5090", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "AMD Instinct MI300X"),
        *("NVIDIA RTX PRO 6000 Blackwell Server Edition", "AMD Instinct MI300X VF"),
    ],
    "PCIe 5 x8": ["NVIDIA GeForce RTX 5060 Ti", "NVIDIA GeForce RTX 5090 Laptop GPU"],
    "NVLink-C2C": ["NVIDIA GH200 480GB", "NVIDIA GH200 144G HBM3e", "NVIDIA GB200"],
}


@pytest.mark.parametrize("link", NAMES)
def test_a_card_has_the_link_of_its_own_model(link):
    assert {name: str((card := cards.find(name)) and card.link) for name in NAMES[link]} == dict.fromkeys(
        NAMES[link], link
    )


def test_a_name_that_only_resembles_a_model_is_unknown():
    names = ["NVIDIA H1000", "NVIDIA RTX 5000", "NVIDIA GeForce RTX 5090 Ti", "NVIDIA GB10", "AMD Instinct MI300A", ""]
    assert list(filter(cards.find, names)) == []


@pytest.mark.parametrize(
    ("names", "rate", "source"),
    [
        (["Quadro RTX 5000"], 12, "Quadro RTX 5000's PCIe 3 x16"),
        (["NVIDIA H200"], 48, "H200's PCIe 5 x16"),
        (["NVIDIA Z9"], 24, "the link of the NVIDIA Z9 is unknown"),
        ([], 24, "names no GPU"),
    ],
)
def test_an_assumed_rate_says_what_it_is_assumed_from(tmp_path, names, rate, source):
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 1, "args": {"device": 0, "stream": 7}}
    synthetic = {"deviceProperties": [{"id": 0, "name": name} for name in names], "traceEvents": [kernel]}
    (tmp_path / "trace.json").write_text(json.dumps(synthetic))
    found = pinned_rate(kineto.read(tmp_path / "trace.json"))
    assert found[0] == rate and source in found[1]
