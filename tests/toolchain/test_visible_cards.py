"""Which card a program gets, on synthetic machines. The rules are those of the CUDA programming guide."""

from pathlib import Path

import pytest
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import doctor, gpu, locks, visible_cards
from support.project import InProcess

BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def numbers(env):
    return [int(card.uuid[5]) for card in visible_cards.cards(env)]


@pytest.mark.parametrize(
    ("value", "cards"),
    {
        **{"2,1": [2, 1], " 1, 0": [1, 0], "0,2,-1,1": [0, 2], "1,7,0": [1], "1,": [1], "": [], "-1": [], "3": []},
        **{"GPU-a110-ffff": [1], "GPU-a2,GPU-a0": [2, 0], "GPU-a": [], "GPU-a9": [], "a110": [], "NoDevFiles": []},
        **{"MIG-b220-ffff": [2], "MIG-b1": [1], "MIG-GPU-a110-ffff/7/0": [1], "MIG-b9": []},
    }.items(),
)
def test_the_visible_cards_are_those_that_cuda_shows(nvml, value, cards):
    nvml("A100", "A100", "A100")
    assert numbers({visible_cards.DEVICES: value}) == cards


def test_unlike_cards_are_numbered_as_cuda_says_and_not_by_the_bus(nvml, monkeypatch):
    nvml("L4", "A100")
    monkeypatch.setattr(visible_cards, "_LIST_AS_CUDA_DOES", "print('GPU-a110-ffff GPU-a000-ffff')")
    assert (numbers({}), numbers({visible_cards.DEVICES: "1"}), numbers(BY_BUS)) == ([1, 0], [0], [0, 1])


def test_a_slice_is_recorded_as_one_and_has_only_its_own_tenants(nvml, monkeypatch):
    (card,) = nvml("A100")
    card.pids = lambda: [1]
    monkeypatch.setenv(visible_cards.DEVICES, "MIG-b000-ffff")
    assert (gpu.find().name, gpu.state().other_processes) == ("A100 MIG 1g.5gb", 0)


def test_doctor_says_when_the_variable_hides_every_card(nvml, monkeypatch):
    nvml("A100")
    monkeypatch.setenv(visible_cards.DEVICES, "1")
    assert 'CUDA_VISIBLE_DEVICES="1" names none' in next(doctor.checks()).detail


@pytest.fixture
def project(tmp_path, monkeypatch, toolkits):
    toolkits(("12.9", "2025.2"))
    monkeypatch.setenv(locks.FOLDER_VARIABLE, str(tmp_path / "locks"))
    monkeypatch.setattr(visible_cards, "_LIST_AS_CUDA_DOES", "print('GPU-a000-ffff GPU-a110-ffff GPU-a220-ffff')")
    return InProcess(tmp_path / "study")


def study(first, second, command="[sh, -c, 'test -z \"$CUDA_DEVICE_ORDER\"']"):
    return (
        f"command: {command}\ntiming: {{processes: 2}}\nenv: {{CUDA_VISIBLE_DEVICES: '{first}'}}\n"
        f"variants:\n  a: {{}}\n  b: {{env: {{CUDA_VISIBLE_DEVICES: '{second}'}}}}\n"
    )


def timed(project):
    return {each["variant"]: each for each in project.evidence("timing/*/*/block-*.json")[0]["processes"]}


def test_each_variants_own_card_is_recorded_locked_and_watched(nvml, project, tmp_path):
    unused, _, hot = nvml("H100", "A100", "T4")
    unused.pids, hot.pids, hot.throttles = (lambda: [1, 2]), (lambda: [1]), 0x20
    project.measure(study(1, "GPU-a2"), "timing")
    gates = {job["variant"]: job["machine"]["gpu"]["name"] for job in project.evidence("gate/*/*/job.json")}
    assert gates == {"a": "A100", "b": "T4"}
    assert project.evidence("timing/*/*/job.json")[0]["machine"]["gpus"]["b"]["arch"] == "sm_75"
    seen = {
        name: (each["fault"], each["gpu_after"]["sm_mhz"], each["gpu_after"]["throttled"], each["other_processes"])
        for name, each in timed(project).items()
    }
    assert seen == {"a": (None, 1001, [], 0), "b": (None, 1002, ["thermal"], 1)}
    assert {path.name for path in (tmp_path / "locks").iterdir()} == {f"gpuwhy-GPU-a{n}0-ffff.lock" for n in (11, 22)}


@pytest.mark.parametrize("other", ["A100", "T4"])
def test_a_program_that_picks_its_own_card_is_watched_there_or_refused(nvml, project, tmp_path, other):
    pid = tmp_path / "pid"
    nvml("A100", other)[1].pids = lambda: [int(n) for n in pid.read_text().split() if Path("/proc", n).exists()]
    pid.touch()
    text = f"command: [sh, -c, 'echo $$ >> {pid}; sleep 0.4']\ntiming: {{processes: 2}}\nvariants: {{a: {{}}}}\n"
    if other == "A100":
        project.measure(text, "timing")
        assert timed(project)["a"]["gpu_after"]["sm_mhz"] == 1001
    else:
        with pytest.raises(GpuwhyError, match="ran on the T4"):
            project.measure(text, "timing")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (study(0, 5), 'variant "b" gets no GPU: CUDA_VISIBLE_DEVICES="5"'),
        (study(5, 5), 'CUDA_VISIBLE_DEVICES="5" names none'),
        (study(0, 0, "[env, CUDA_VISIBLE_DEVICES=5, 'true']"), 'CUDA_VISIBLE_DEVICES="5" names none'),
        (study(0, 1) + "build: {cuda: [k.cu]}", "shares its build with a variant on another kind of GPU"),
        (study(0, 2), "nsys 2025.2.1 is older than the Future"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_it_measures(nvml, project, text, words):
    nvml("A100", "T4", "Future")
    project.write("k.cu", "")
    with pytest.raises(GpuwhyError, match=words):
        project.measure(text, "timing")
    assert not project.evidence("*/*/*/job.json")
