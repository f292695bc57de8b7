"""What each front says first. The traces are synthetic: products that follow each other on a busy GPU."""

import json
import re
from dataclasses import replace

import gpuwhy
import pytest
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import Finding, Group, Option, Step
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.api.diagnoses import TraceDiagnosis
from gpuwhy.cli.main import main
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.tools import diagnose as tool
from gpuwhy.report.render import html, markdown
from gpuwhy.report.timeline import diagnosis_section, diagnosis_text

H100, MS = "NVIDIA H100 80GB HBM3", 1_000_000
BF16 = "c10::BFloat16"
SITE, CODE = "<b>train.py:13 (step)", "if a < b:\n    fix()\x1b[2J"


def trace(path, products, steps=3, dtype=BF16, gpu=H100, ranks=1):
    """`products` are the size and the microseconds of each square product in a step."""
    events, now = [], 0

    def add(category, name, start, length, **args):
        events.append({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length})
        events[-1]["args"] = args

    for step in range(steps):
        start = now
        for at, (size, length) in enumerate(products):
            ids = {"correlation": len(events) + 1, "device": 0, "stream": 7}
            inputs = {"Input Dims": [[size, size]] * 2, "Input type": [dtype] * 2}
            add("cpu_op", "aten::mm", start + 4 * at, 3, **inputs)
            add("cuda_runtime", "cudaLaunchKernel", start + 4 * at + 1, 1, **ids)
            add("kernel", f"gemm{size}", now + 2, length, **ids)
            now += length
        add("cuda_runtime", "cudaDeviceSynchronize", start + 50, now + 3 - start - 50, correlation=len(events) + 1)
        now += 4
        add("user_annotation", f"ProfilerStep#{step}", start, now - start)
    about = {"deviceProperties": [{"id": 0, "name": gpu}], "distributedInfo": {"rank": 0, "world_size": ranks}}
    path.write_text(json.dumps(about | {"traceEvents": events}))
    return path


@pytest.fixture
def busy(tmp_path):
    return trace(tmp_path / "busy.json", [(4096, 1000), (8192, 3000), (4096, 1000)])


@pytest.fixture
def many(busy):
    """A finding of each cause, in a step of 10 ms."""
    findings = [
        Finding(name, 0.5 / rank, 0, cause.scope, f"Seen {rank}.", cause.fix)
        for rank, (name, cause) in enumerate(causes.load().items(), 1)
    ]
    option = Option("Use `other`.", "other()", 0, 0.7)
    findings[0] = replace(findings[0], site=SITE, code=CODE, options=[option], saving_low=0.4, saving_high=0.6)
    found = examine_file(busy, None).diagnosis
    return replace(found, findings=findings, step=Step(3, 12 * MS, 10 * MS, "ProfilerStep"), damage=["Lost."])


def fronts(diagnosis, path):
    blocks = list(diagnosis_section.page("t", diagnosis, None))
    return {
        "terminal": diagnosis_text.terminal("t", diagnosis),
        "page": html.render("t", blocks).partition("<main")[2].partition("</main>")[0],
        "markdown": markdown.render(blocks, "."),
        "notebook": TraceDiagnosis(path, diagnosis)._repr_html_(),
    }


def test_each_front_gives_the_damage_then_five_findings_then_the_operators(many, busy):
    order = ["Damaged trace: Lost.", "10 ms (12 ms under", "10 ms → 5 ms a step, 50% less (between 40% and 60%)"]
    order += ["train.py:13 (step)", "Seen 1.", "fix()", "3 ms (70% less)", "other()", "10 ms → 9 ms", "Seen 5."]
    order += ["do not add up", "8192×8192", "4096×4096", "Model-FLOPs utilisation"]
    for name, text in fronts(many, busy).items():
        places = [" ".join(text.split()).index(words) for words in order]
        assert places == sorted(places) and "Seen 6." not in text, name


def test_the_users_text_stays_text(many, busy):
    shown = fronts(many, busy)
    assert "\x1b" not in shown["terminal"] and "\n       if a < b:\n           fix()" in shown["terminal"]
    assert not [name for name in ("page", "markdown", "notebook") if "<b>" in shown[name]]


def test_the_tables_give_one_steps_time_before_and_after(many, busy):
    found = TraceDiagnosis(busy, many)
    assert list(found.findings.loc[0, ["site", "code", "before_ns", "after_ns"]]) == [SITE, CODE, 10 * MS, 5 * MS]
    assert list(found.options.loc[0, ["code", "after_ns"]]) == ["other()", pytest.approx(3 * MS)]


def test_a_busy_gpu_with_no_finding_leads_with_its_operators(busy):
    found = gpuwhy.diagnose(busy)
    _, _, _, verdict, _, _, _, first, second, *_ = repr(found).splitlines()
    assert verdict.startswith("No fix") and "scope" not in repr(found)
    share_of_peak = 2 * 8192**3 / 3e-3 / 989e12
    assert re.fullmatch(rf" +(59\.9|60\.0)% +3 ms +1 +{share_of_peak:.0%} FLOP/s +aten::mm bf16 \[8192×8192\].*", first)
    assert second.split()[1:4] == ["2", "ms", "2"]
    assert list(found.operators.share) == pytest.approx([0.6, 0.4], abs=0.002)
    assert found.utilisation == pytest.approx(2 * (8192**3 + 2 * 4096**3) / 5e-3 / 989e12, rel=0.01)


def test_gaps_of_nanoseconds_are_left_out(many, busy):
    tiny, real = (
        Group("gap", "host_work", name, "b", "", None, None, None, n, MS) for name, n in (("x1", 9999), ("x2", 9))
    )
    found = replace(many, groups=[tiny, real], group_count=2, operators=[], findings=[])
    shown = fronts(found, busy)
    assert all("x1" not in text for text in shown.values()) and "x2" in shown["terminal"] and "x2" in shown["page"]


def test_mcp_begins_with_the_same_sentences(busy):
    reply = tool.diagnose(Root(busy.parent), tool.Given(path=busy.name)).model_dump(exclude_none=True)
    assert list(reply)[:3] == ["answer", "findings", "operators"]
    assert all(sentence in " ".join(repr(gpuwhy.diagnose(busy)).split()) for sentence in reply["answer"])
    assert reply["operators"][0]["shapes"] == [[8192, 8192]] * 2


def test_a_change_is_split_by_operator_and_shape_for_one_step(busy, tmp_path):
    old = trace(tmp_path / "old.json", [(4096, 1000), (8192, 7000), (4096, 1000), (100, 500)], steps=5, dtype="float")
    found = gpuwhy.diagnose(busy, against=old)
    changes = found.changes.query("by == 'operator'")
    assert list(changes.name) == ["aten::mm [[8192, 8192], [8192, 8192]]", "aten::mm [[100, 100], [100, 100]]"]
    assert list(changes.change_ns) == pytest.approx([-4 * MS, -0.5 * MS], rel=0.01)
    assert repr(found).splitlines()[1].startswith("A step went from 9.5 ms to 5 ms")
    assert "aten::mm bf16 [8192×8192] [8192×8192] (was fp32)" in repr(found)


@pytest.mark.parametrize(("setting", "words"), [({"gpu": "A100"}, "A100 in the old"), ({"ranks": 8}, "8 ranks in the")])
def test_another_gpu_or_number_of_ranks_is_said_first(busy, tmp_path, capsys, setting, words):
    old = trace(tmp_path / "old.json", [(8192, 3000)], **setting)
    assert main(["diagnose", str(busy), "--against", str(old)]) == 0
    assert words in capsys.readouterr().out.splitlines()[1]
    assert words in tool.diagnose(Root(tmp_path), tool.Given(path=busy.name, against=old.name)).answer[0]
