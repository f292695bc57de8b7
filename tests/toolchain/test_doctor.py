"""`gpuwhy doctor` on made-up machines."""

import json
from types import SimpleNamespace

import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import main
from gpuwhy.evidence.recording import Recording
from gpuwhy.toolchain import doctor


@pytest.fixture
def checks(monkeypatch, nvml, toolkits):
    """The tools are those that `gpuwhy tools install` fetches for CUDA 13."""

    def on(name="NVIDIA H100 80GB HBM3", cuda=13000, count=1, visible=None, processor="x86_64", kernel="6.8.0", **more):
        nvml(*[name] * count, cuda=cuda, **more)
        toolkits(("13.0", "2025.3"))
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        system = SimpleNamespace(system=lambda: "Linux", machine=lambda: processor, release=lambda: kernel)
        monkeypatch.setattr(doctor, "platform", system)
        found = {check.name: check for check in doctor.checks()}
        assert all(check.works or check.remedy for check in found.values())
        return found

    return on


def never_tested(found):
    return {name for name, check in found.items() if not check.tested}


def test_on_the_recordings_machine_nothing_is_untested(checks):
    jobs = Recording(bundled.RECORDINGS / "pagerank.tar.xz").manifest["jobs"]
    machine = next(job["machine"] for job in jobs if "machine" in job)
    found = checks(
        machine["gpu"]["name"], int(float(machine["gpu"]["cuda"]) * 1000), processor=machine["system"].split()[1]
    )
    assert not never_tested(found) and "watching" not in found
    assert found["compiler"].works and found["CUPTI"].works
    page = (bundled.ROOT / "docs/support.md").read_text()
    assert all(word in page for word in (machine["gpu"]["name"], machine["gpu"]["driver"], machine["tools"]["nvcc"]))


@pytest.mark.parametrize(
    ("machine", "name", "words"),
    [
        ({"cuda": 12040}, "CUDA 12", "have not run on a GPU"),
        ({"cuda": 14000}, "CUDA 14", "have not run on a GPU"),
        ({"count": 8}, "8 GPUs", "a collective is never profiled"),
        ({"count": 8, "visible": "2,3"}, "2 GPUs", "only the first"),
        ({"processor": "aarch64"}, "Arm", "no stage has run"),
        ({"kernel": "5.15.167.4-microsoft-standard-WSL2"}, "WSL2", "another GPU user"),
        ({"name": "NVIDIA L4"}, "GPU model", "latencies from an H100"),
    ],
)
def test_each_difference_is_named_with_what_is_unavailable(checks, machine, name, words):
    found = checks(**machine)
    assert never_tested(found) == {name}
    assert words in found[name].detail and found[name].remedy


def test_one_gpu_chosen_from_several_is_the_tested_case(checks):
    assert not never_tested(checks(count=8, visible="3"))


def test_under_wsl2_windows_holds_the_counters_and_what_nvml_refuses_is_said(checks, capsys):
    found = checks(kernel="5.15.167.4-microsoft-standard-WSL2", nvmlDeviceGetComputeRunningProcesses=None)
    assert "in Windows" in found["counters"].remedy
    assert not found["watching"].works and "won't report other processes," in found["watching"].detail
    assert main(["doctor"]) == 0
    assert "\n?   WSL2       never tested: " in capsys.readouterr().out
    main(["doctor", "--json"])
    assert {each["name"]: each["tested"] for each in json.loads(capsys.readouterr().out)["checks"]}["WSL2"] is False
