"""`gpuwhy diagnose`, of NVIDIA's sample reports and of the CSV that the real ncu prints from them."""

import json
import shlex
from subprocess import CompletedProcess

import pytest
from gpuwhy.cli.main import main
from gpuwhy.toolchain import process, tools
from support.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    """Its commands run in this process, which is quicker."""

    def gpuwhy(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return CompletedProcess(arguments, status, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.gpuwhy = gpuwhy
    return project


@pytest.fixture(scope="module")
def report(ncu_sample):
    return ncu_sample.parents[1] / "sharedBankConflicts/transposeCoalesced.ncu-rep"


def kernels(project, *arguments):
    content = json.loads(project.gpuwhy("diagnose", *arguments, "--json").stdout)
    assert content["kind"] == "kernels"
    return content["kernels"]


def printed(project, report, options):
    argv = ["env", "LC_ALL=C", str(tools.find("ncu").path), "--import", str(report), "--csv", *shlex.split(options)]
    (project.folder / "page.csv").write_bytes(process.run(argv).stdout)
    return "page.csv"


def test_the_terminal_and_the_page_give_the_cause_the_line_and_the_figures(project, report):
    said = " ".join(project.gpuwhy("diagnose", report, "--html", "page.html").stdout.split())
    page = (project.folder / "page.html").read_text()
    for text in (said, page):
        assert "to fix is shared-memory bank conflicts" in text and "bank_conflicts" in text
        assert "sharedBankConflicts.cu:95" in text
        assert "--cache-control none" in text
    assert "The roofline" in page and "the stall reasons" in page and "Does it spill?" in page


@pytest.mark.parametrize("options", ["--page raw", "--page details"])
def test_a_csv_gives_the_reports_answer(project, report, options):
    (whole,), (saved,) = kernels(project, report), kernels(project, printed(project, report, options))
    assert saved["duration_ns"] == pytest.approx(whole["duration_ns"], rel=0.005)
    assert saved["findings"][0]["cause"] == "bank_conflicts"
    assert saved["findings"][0]["saving"] == pytest.approx(whole["findings"][0]["saving"], abs=0.05)


def test_one_section_gives_what_it_can_and_names_the_option_for_the_rest(project, report):
    (kernel,) = kernels(project, printed(project, report, "--section SpeedOfLight"))
    assert (kernel["limited_by"], kernel["near_roof"], kernel["occupancy"]["achieved"]) == ("l1", False, None)
    assert "bank_conflicts" in kernel["missing"]["parts"] and "--set full" in kernel["missing"]["ncu_options"]


def test_the_real_files_of_one_profile_give_one_answer(project, real_trace):
    raw, *others, details = (
        kernels(project, real_trace(f"ncu-csv/{name}.csv")) for name in ("raw-c", "raw-en", "raw-de", "details-fr")
    )
    assert others == [raw, raw]
    assert [kernel["duration_ns"] for kernel in details] == [kernel["duration_ns"] for kernel in raw]
    gained = 1 - raw[1]["duration_ns"] / raw[0]["duration_ns"]  # the second launch is the first one, coalesced
    for slow, _ in (raw, details):
        assert slow["findings"][0]["cause"] == "uncoalesced_access"
        assert slow["findings"][0]["saving"] == pytest.approx(gained, abs=0.07)


def test_a_rule_can_be_given_on_the_command_line(project, report):
    rule = """\
        from gpuwhy.analysis.kernel.rules.rule import Found
        NEEDS, FIX = ["launch__block_size"], "Use <b>larger</b> blocks."
        def apply(kernel, parents): return Found(f"{kernel['launch__block_size']:.0f} threads.", saving=0.9)
    """
    project.write("small_blocks.py", rule)
    (kernel,) = kernels(project, report, "--rule", "small_blocks.py", "--html", "page.html")
    assert [each["cause"] for each in kernel["findings"]] == ["small_blocks", "bank_conflicts"]
    assert kernel["findings"][0]["summary"] == "256 threads."
    assert "&lt;b&gt;larger" in (project.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kernel", "transposeCoalesce"], 'did you mean "transposeCoalesced"'),
        (["--range", "step"], "--range is for a trace"),
        (["--rule", "absent.py"], "absent.py: no such file"),
    ],
)
def test_a_wrong_option_is_named(project, report, options, message):
    assert message in project.gpuwhy("diagnose", report, *options, status=2).stderr
