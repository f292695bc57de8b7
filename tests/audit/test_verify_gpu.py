"""A real GPU recording's evidence, tables and findings are changed, and their checksums mended."""

import re
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gpuwhy import bundled
from gpuwhy.audit import checksums
from gpuwhy.audit.verify import verify
from kernel_accuracy import replay
from support.forging import faults, forge, mend, one, setting, swap

RULE = """\
import pathlib
from gpuwhy.analysis.kernel.rules.rule import Found
pathlib.Path({ran!r}).touch()
NEEDS, FIX = [], 'Halve it.'
def apply(kernel, parents): return Found('It does all twice.', saving=0.5)
"""


@pytest.fixture(scope="module", autouse=True)
def quick_figures():
    """Drawing is most of a report's time. The cpu study's tests draw for real."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda _, text, **__: text.write("<svg/>"))
        yield


def test_a_recording_by_an_earlier_analysis_keeps_its_verdicts():
    verified = verify(bundled.RECORDINGS / "spills.tar.xz")
    assert (faults(verified), verified.derived > 50) == ("", True)


@pytest.fixture(scope="module")
def kernel_study(tmp_path_factory):
    """A real recording, derived by today's code, with a rule of its own that leaves a file when it runs."""
    folder = tmp_path_factory.mktemp("kernel")
    shutil.copytree(bundled.ROOT / "kernels", folder / "kernels")
    (study := folder / "config/studies/spills.yaml").parent.mkdir(parents=True)
    study.write_text((bundled.STUDIES / study.name).read_text() + "rules: [halved.py]\n")
    study.with_name("halved.py").write_text(RULE.format(ran=str(folder / "ran")))
    results = replay(str(study), folder / "results", "manifest")
    (folder / "ran").unlink()
    return results


@pytest.fixture
def kernel_copy(kernel_study, tmp_path):
    return shutil.copytree(kernel_study, tmp_path / "spills")


@cache
def opened_files():
    """An audit hook can't be removed, so there is one, which notes only while it has a list."""
    lists = []
    events = ("open", "subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")
    sys.addaudithook(lambda event, args: lists and event in events and lists[0].append((event, str(args[0]))))
    return lists


def test_no_code_of_the_study_is_run_and_nothing_of_its_folder_is_read(kernel_study, kernel_copy):
    folder = kernel_study.parents[1]
    forge(kernel_copy, "derived/sources/*/spills.yaml", swap("[halved.py]", f"[{folder}/config/studies/halved.py]"))
    opened_files().append(seen := [])
    try:
        verified = verify(kernel_copy)
    finally:
        opened_files().clear()
    assert (faults(verified), verified.same_analysis, verified.differences) == ("", True, [])
    assert "own rules" in " ".join(verified.notes)
    assert any(path.endswith("kernels.json") for _, path in seen)
    assert not [each for each in seen if each[0] != "open" or each[1].startswith(f"{folder}/")]
    assert not (folder / "ran").exists()


def shorten_kernels(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = end - 1000")


def halve_duration(path):
    setting("kernels", 0, "metrics", "gpu__time_duration.sum", "value", to=lambda ns: ns / 2)(path)


def test_changed_gpu_evidence_contradicts_what_was_derived_from_it(kernel_copy):
    """Each is of another variant, so what each contradicts can be told apart."""
    forge(kernel_copy, "recorded/*/capture/capped-*/*/trace.sqlite", shorten_kernels)
    forge(kernel_copy, "recorded/*/profile/uncapped-*/*/kernels.json", halve_duration)
    (listed,) = (p.parent for p in kernel_copy.glob("recorded/*/sass/*/*/job.json") if '"more-math"' in p.read_text())
    forge(kernel_copy, f"{listed.relative_to(kernel_copy)}/*.sass", swap("FFMA", "FMUL"))
    found = faults(verify(kernel_copy))
    assert re.search(r"stats/capped-.*cuda_gpu_kern_sum.csv does not follow", found)
    assert re.search(r"explain/uncapped-.* does not follow.*duration_ns", found)
    assert re.search(r"explain/more-math-.* does not follow.*other instructions", found)


def count_one_more(path):
    if path.suffix == ".csv":
        header, *rows = path.read_text().splitlines()
        path.write_text("\n".join([header, *rows, *(rows[:1] or ["0"])]) + "\n")
        return
    table = pq.read_table(path)
    name = next(name for name in table.column_names if pa.types.is_integer(table[name].type))
    counts = pa.array([count + 1 for count in table[name].to_pylist()], table[name].type)
    changed = table.set_column(table.column_names.index(name), name, counts)
    pq.write_table(changed if table.num_rows else table.drop_columns([name]), path)


def test_each_changed_table_and_finding_is_named(kernel_copy):
    stats = one(kernel_copy, "derived/stats/capped-*/attempt-*")
    changes = {path: count_one_more for path in stats.iterdir() if path.suffix in (".csv", ".parquet")}
    assert len(changes) >= 12
    finding = ("kernel", "findings")

    def inflate(findings):
        return [each | {"saving": 0.99} if each["cause"] == "local_memory" else each for each in findings]

    changes |= {
        stats / "repetitions.json": setting("repetitions", to=lambda count: count + 1),
        one(kernel_copy, "derived/diagnose/capped-*/*/diagnosis.json"): setting("next_scope", to="transfer"),
        one(kernel_copy, "derived/diagnose/capped-*/*/view.json"): setting("schema_version", to=0),
        one(kernel_copy, "derived/explain/capped-*/*/explanation.json"): setting(*finding, to=inflate),
        one(kernel_copy, "derived/select/*/*/selection.json"): setting("notes", to=["All is well."]),
    }
    for path, change in changes.items():
        change(path)
    # Other bytes for the same values are no difference.
    same = one(kernel_copy, "derived/stats/uncapped-*/*/cuda_api_sum.parquet")
    pq.write_table(pq.read_table(same), same, compression="none")
    changed = {str(path.relative_to(kernel_copy)) for path in changes}
    assert {problem.path for problem in checksums.verify(kernel_copy).problems} > changed
    mend(kernel_copy)
    named = {problem.path for problem in verify(kernel_copy).problems}
    assert {path for path in named if path.startswith("derived/") and "/report/" not in path} == changed
