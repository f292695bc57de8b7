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


@pytest.mark.parametrize(
    ("name", "gb_s", "fp16_tflops"),
    [
        ("Tesla V100-PCIE-16GB", 900, 112),
        ("Tesla V100-SXM2-32GB", 900, 125),
        ("NVIDIA A100-SXM4-40GB", 1555, 312),
        ("NVIDIA A100-SXM4-80GB", 2039, 312),
        ("NVIDIA A100 80GB PCIe", 1935, 312),
        ("NVIDIA H100 80GB HBM3", 3350, 989),
        ("NVIDIA H100 PCIe", 2000, 756),
        ("NVIDIA H100 NVL", 3900, 835),
        ("NVIDIA GH200 144G HBM3e", 4900, 989),
        ("NVIDIA GeForce RTX 4090", 1008, 165),
        ("AMD Instinct MI300A", 5300, 981),
    ],
)
def test_a_boards_peaks_are_its_own_and_dense(name, gb_s, fp16_tflops):
    found = cards.peaks(name)
    assert (round(found.bytes_s / 1e9), round(found.flops["fp16"] / 1e12)) == (gb_s, fp16_tflops)


def test_a_share_of_a_card_and_a_laptops_have_no_peaks():
    names = ["NVIDIA A100-SXM4-40GB MIG 3g.20gb", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA H1000", ""]
    assert list(filter(cards.peaks, names)) == []


def test_every_row_of_peaks_is_found_by_its_name_and_is_quicker_in_fewer_bits():
    for row in cards._peak_rows():
        name = f"{row['model']} {row['board'].replace('80', '80GB')}"
        found = cards.peaks(name) or cards.peaks(row["names"].split(";")[0])
        assert found.model == f"{row['model']} {row['board']}".strip()
        rates = [found.flops[key] for key in ("fp64", "fp32", "tf32", "fp16", "fp8") if key in found.flops]
        assert rates == sorted(rates)
