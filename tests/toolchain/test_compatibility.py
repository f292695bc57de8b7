"""Which tools are fetched, used and approved on synthetic machines, against NVIDIA's release notes."""

import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpuwhy.analysis import summaries
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace
from gpuwhy.report.render.tables import to_csv
from gpuwhy.toolchain import compatibility, conda, doctor, gpu, install, nsys, tools

EXPORTS = Path(__file__).with_name("exports")
CUDA_13, CUDA_12_9, CUDA_12_4 = ("13.0", "2025.3"), ("12.9", "2025.2"), ("12.4", "2024.1")
ALL = {"nsys", "ncu", "cuobjdump", "nvdisasm", "CUPTI", "compiler"}


@pytest.mark.parametrize(
    ("card", "driver", "toolkit", "refused"),
    [
        ("H100", 13000, CUDA_13, set()),
        ("H100", 13000, CUDA_12_4, set()),
        ("A100", 12020, CUDA_12_9, set()),
        ("A100", 12040, CUDA_13, {"ncu", "CUPTI", "compiler"}),
        ("A100", 11080, CUDA_12_4, {"ncu", "CUPTI", "compiler"}),
        ("A100", 12040, ("11.5", "2020.3"), {"nsys", "ncu", "CUPTI"}),
        ("V100", 13000, CUDA_12_9, set()),
        ("V100", 13000, CUDA_13, ALL - {"nsys"}),
        ("V100", 13000, ("13.1", "2025.4"), ALL),
        ("P100", 12040, CUDA_12_4, {"ncu", "CUPTI"}),
        ("RTX 5090", 13000, CUDA_12_4, ALL),
        ("B300", 13000, CUDA_12_9, {"ncu"}),
        ("Future", 14000, CUDA_13, ALL),
    ],
)
def test_doctor_approves_only_what_can_work(nvml, toolkits, card, driver, toolkit, refused):
    nvml(card, cuda=driver)
    toolkits(toolkit)
    found = [check for check in doctor.checks() if check.name in ALL and not check.works]
    assert {check.name for check in found} == refused
    assert all(check.remedy for check in found)


@pytest.mark.parametrize(
    ("card", "driver", "nsight", "nvcc", "sampler", "extra"),
    [
        ("H100", 13000, "2025.3", "13.0", "13.0", "cuda13"),
        ("H100", 13020, "2025.3", "13.0", "13.0", "cuda13"),
        ("A100", 12040, "2024.1", "12.9", "12.4", "cuda12"),
        ("A100", 12050, "2024.1", "12.9", "12.4", "cuda12"),
        ("T4", 12000, "2023.2", "12.9", "12.2", "cuda12"),
        ("B200", 12080, "2025.1", "12.9", "12.8", "cuda12"),
        ("V100", 13000, "2025.2", "12.9", "12.9", "cuda12"),
        ("P100", 13000, "2025.2", "12.9", None, "cuda12"),
        ("A100", 11080, "2023.2", None, None, None),
    ],
)
def test_what_is_fetched_fits(nvml, toolkits, monkeypatch, card, driver, nsight, nvcc, sampler, extra):
    nvml(card, cuda=driver)
    toolkits()
    asked = []
    monkeypatch.setattr(conda, "install", lambda specs, _: asked.extend(spec.split() for spec in specs))
    for cuda, names in install.missing(list(install.PACKAGES)).items():
        install.install(cuda, names)
    for package, version in {"nsight-compute": nsight, "cuda-nvcc-impl": nvcc, "cuda-cupti-dev": sampler}.items():
        assert [spec[1] for spec in asked if spec[0] == package] == ([f"{version}.*"] if version else [])
    assert doctor.cuda_extra() == extra


def test_of_several_copies_the_one_that_fits_is_used(nvml, toolkits):
    nvml("V100")
    toolkits(CUDA_13, CUDA_12_9)
    assert (tools.versions()["ncu"], tools.versions()["nvcc"], tools.for_gpu("cupti").version) == (
        "2025.2.1",
        "12.9.1",
        "12.9",
    )
    assert not install.missing(list(install.PACKAGES))
    assert tools.find("ncu").version == "2025.3.1"


def test_each_of_unlike_cards_gets_its_tools(nvml, toolkits, monkeypatch):
    nvml("H100", "V100")
    toolkits()
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert install.missing(["ncu"]) == {"13.0": ["ncu"], "12.9": ["ncu"]}


def test_a_tool_that_the_card_can_never_have_is_an_error_only_if_named(nvml, toolkits, capsys):
    nvml("P100")
    toolkits(CUDA_12_9)
    assert main(["tools", "install"]) == 0
    assert "needs Volta or newer" in capsys.readouterr().out
    assert main(["tools", "install", "ncu"]) == 2


def test_doctor_does_not_approve_an_nvcc_that_refuses_the_host_compiler(nvml, toolkits):
    nvml("A100")
    toolkits(CUDA_12_4)
    with tools.for_gpu("nvcc").path.open("a") as script:
        script.write('\n[ "$1" = --version ] || { echo "error: unsupported GNU version"; exit 1; }')
    compiler = next(check for check in doctor.checks() if check.name == "compiler")
    assert not compiler.works and "unsupported GNU version" in compiler.detail


def test_the_real_nvcc_and_ncu_know_just_the_cards_that_they_are_said_to():
    nvcc, ncu = tools.find("nvcc"), tools.find("ncu")
    archs, chips = (
        subprocess.check_output([tool.path, option], text=True).replace(",", " ").split()
        for tool, option in ((nvcc, "--list-gpu-code"), (ncu, "--list-chips"))
    )
    known = {60: "gp100", 70: "gv100", 75: "tu104", 80: "ga100", 90: "gh100", 100: "gb100", 103: "gb110", 120: "gb202"}
    for arch, chip in known.items():
        card = gpu.Gpu("Synthetic GPU", "1.0", "99.0", f"sm_{arch}")
        assert (compatibility.fault("nvcc", nvcc.version, card) is None) == (card.arch in archs)
        assert (compatibility.fault("ncu", ncu.version, card) is None) == (chip in chips)


def test_a_folder_that_holds_the_users_files_is_not_installed_into(toolkits, monkeypatch):
    monkeypatch.setattr(conda, "install", lambda *_: pytest.fail("it installed"))
    (tools.prefix() / "conda-meta").mkdir(parents=True)
    for name in ("python-3.12.1-0.json", "cuda-version-13.0-0.json"):
        (tools.prefix() / "conda-meta" / name).touch()
    with pytest.raises(GpuwhyError, match="holds files that gpuwhy did not install"):
        install.install("13.0", ["ncu"])


@pytest.mark.parametrize(
    ("driver", "nsight", "asked", "words"),
    [
        (12080, "2025.3", "true", None),
        (12040, "2025.3", "false", None),
        (12040, "2025.3", "true", "needs a driver for CUDA 12.8"),
        (12080, "2025.1", "true", "has no --cuda-event-trace"),
        (12080, "2024.6", "true", "has no --cuda-event-trace"),
    ],
)
def test_event_tracing_is_refused_where_nsys_or_the_driver_lacks_it(nvml, toolkits, driver, nsight, asked, words):
    nvml("A100", cuda=driver)
    toolkits(("12.4", nsight))
    why = nsys.why_not([f"--cuda-event-trace={asked}"])
    assert words in why if words else why is None


@pytest.mark.parametrize("version", ["2023.2", "2024.1"])
def test_an_older_nsys_export_gives_the_table_that_it_printed(tmp_path, version):
    """Each is the cleaned export of three steps of ranges, with no GPU, by the nsys in that Nsight Compute."""
    (tmp_path / "old.sqlite").write_bytes(lzma.decompress((EXPORTS / f"nsys-{version}.sqlite.xz").read_bytes()))
    ours = to_csv(summaries.nvtx_sum(any_trace.read(tmp_path / "old.sqlite")))
    theirs = (EXPORTS / f"nsys-{version}.nvtx_sum.csv").read_text()
    # Those versions don't print the default domain's colon.
    assert sorted(ours.replace(",:", ",").split()) == sorted(theirs.replace(",:", ",").split())


def test_the_nvtx_package_sends_ranges_to_a_profiler_that_does_not_say_it_listens():
    script = "import gpuwhy.harness.ranges, nvtx; print(type(nvtx.get_domain('mine')).__name__)"
    for told, kind in (({}, "DummyDomain"), ({"NVTX_INJECTION64_PATH": "none.so"}, "Domain")):
        assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | told, text=True).strip() == kind
