"""`gpuwhy diagnose` of a simulated job's synthetic traces, as users would give them."""

import gzip
import json
import re
import shutil
from dataclasses import replace

import gpuwhy as package
import jsonschema
import psutil
import pytest
from gpuwhy import bundled
from gpuwhy.analysis.ranks import reading
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.tools import diagnose as tool
from support import pages
from support.simulated_job import MS, Fault, Job

JOB = Job(data=3, steps=3, layers=2, jitter=0.01, skew_ns=30 * MS, faults=(Fault("loader", 10 * MS, 2),))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return JOB.run.write(tmp_path_factory.mktemp("job"))


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0].parent, tmp_path / "traces")


@pytest.fixture
def gpuwhy(capsys):
    def run(*arguments, status=0):
        assert main(["diagnose", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return run


def edit(path, change):
    path.write_text(change(path.read_text()))


def test_the_terminal_names_the_late_rank_its_reason_and_the_fix(gpuwhy, folder):
    text = gpuwhy(folder)
    assert "Rank 2 is late step after step, because of its DataLoader." in text
    assert "DataLoader(..., num_workers=" in text
    assert float(re.search(r"2 \(late\) .* ([\d.]+) ms\n", text)[1]) == pytest.approx(10, abs=0.3)
    assert max(map(len, text.splitlines())) <= 120


def test_the_json_meets_its_schema_and_files_give_what_their_folder_does(gpuwhy, folder):
    found = gpuwhy(folder, "--json")
    jsonschema.validate(found, json.loads((bundled.ROOT / "schemas/ranks.schema.json").read_text()))
    assert (found["kind"], found["world_size"], found["stragglers"]) == ("ranks", 3, [2])
    assert gpuwhy(*sorted(folder.iterdir(), reverse=True), "--json") == found


def test_workers_give_what_one_process_does_and_hand_on_an_error(gpuwhy, folder, monkeypatch):
    alone = gpuwhy(folder, "--json")
    monkeypatch.setattr(reading, "WORTH_WORKERS_BYTES", 0)
    monkeypatch.setattr(reading, "read", None)  # so that this process can't be the one that reads
    assert gpuwhy(folder, "--json") == alone
    monkeypatch.setattr(reading, "MOST_WORKERS", 1)
    assert 'rank-0.json: there is no range "nope"' in gpuwhy(folder, "--range", "nope", status=2)
    assert [each for each in psutil.Process().children() if reading.__name__ in each.cmdline()] == []


def test_strays_in_the_folder_are_skipped_and_named(gpuwhy, folder):
    (folder / "notes.txt").write_text("run 7")
    (folder / "config.json").write_text('{"lr": 0.1}')
    (folder / "checkpoints").mkdir()
    (folder / "rank-1.json.gz").write_bytes(gzip.compress((folder / "rank-1.json").read_bytes()))
    edit(folder / "rank-1.json", lambda text: text[: len(text) // 2])
    (folder / "alone.json").write_text((folder / "rank-0.json").read_text().replace("distributedInfo", "other"))
    found = gpuwhy(folder, "--json")
    assert found["stragglers"] == [2]
    why = {each["file"]: each["why"] for each in found["skipped"]}
    assert set(why) == {"notes.txt", "config.json", "checkpoints", "rank-1.json", "alone.json"}
    assert "cut short" in why["rank-1.json"]
    assert "notes.txt" in gpuwhy(folder)


def test_a_stray_that_is_given_by_name_is_refused(gpuwhy, folder):
    (folder / "notes.txt").write_text("run 7")
    assert "notes.txt: not a trace" in gpuwhy(folder / "rank-0.json", folder / "notes.txt", status=2)


def test_a_folder_with_no_trace_is_refused(gpuwhy, tmp_path):
    assert f"{tmp_path}: no trace of a rank" in gpuwhy(tmp_path, status=2)


def test_a_rank_that_is_given_twice_is_refused_with_both_names(gpuwhy, folder):
    shutil.copy(folder / "rank-1.json", folder / "copy.json")
    assert "Rank 1 is given twice: in copy.json and in rank-1.json" in gpuwhy(folder, status=2)


def test_other_steps_are_refused_with_their_numbers(gpuwhy, folder):
    edit(folder / "rank-1.json", lambda text: text.replace("ProfilerStep#", "ProfilerStep#1"))
    assert "steps 2–4 in rank-0.json, rank-2.json; steps 12–14 in rank-1.json" in gpuwhy(folder, status=2)


@pytest.mark.parametrize(
    "other",
    [{"data": 4}, {"gradient_bytes": 2**26}, {"layers": 3}, {"faults": ()}],
    ids=["more ranks", "other sizes", "more collectives", "another run"],
)
def test_a_rank_of_another_job_is_refused_by_name(gpuwhy, folder, tmp_path, other):
    replace(JOB, **other).run.write(tmp_path / "other")[1].replace(folder / "rank-1.json")
    error = gpuwhy(folder, status=2)
    assert "different jobs" in error
    assert "rank-1.json" in error


def test_a_trace_that_stops_early_leaves_the_steps_that_all_have(gpuwhy, folder):
    edit(folder / "rank-0.json", lambda text: text.replace("ProfilerStep#4", "later"))
    found = gpuwhy(folder, "--json")
    assert (found["step_numbers"], found["stragglers"]) == ([2, 3], [2])
    assert any("rank-0.json has 2 steps" in limit for limit in found["limits"])


def test_with_some_ranks_it_says_what_cannot_be_told(gpuwhy, folder):
    text = " ".join(gpuwhy(folder / "rank-0.json", folder / "rank-1.json").split())
    assert "2 of 3 ranks" in text
    assert "a missing rank may be later than any of these" in text
    assert "0, 1 of 3" in text


@pytest.mark.parametrize("how", ["end to end", "in order of time", "with ranks"])
def test_a_merged_file_gives_what_its_ranks_do(gpuwhy, tmp_path, how):
    job = replace(JOB, ranks_a_host=3, skew_ns=0)
    traces = [json.loads(path.read_text()) for path in job.run.write(tmp_path / "ranks")]
    events = [event for trace in traces for event in trace["traceEvents"]]
    if how == "with ranks":
        for rank, trace in enumerate(traces):
            for event in trace["traceEvents"]:
                event.setdefault("args", {})["rank"] = 2 - rank
    events = events if how == "end to end" else sorted(events, key=lambda event: event["ts"])
    (tmp_path / "merged.json").write_text(json.dumps(traces[0] | {"traceEvents": events}))
    found = gpuwhy(tmp_path / "merged.json", "--json")
    assert found["stragglers"] == [0 if how == "with ranks" else 2]
    assert found["findings"][0]["saving"] == pytest.approx(job.saving(faults=()), abs=0.02)


def test_a_stated_step_time_is_used_and_one_in_the_wrong_unit_is_refused(gpuwhy, folder):
    step_us = round(JOB.run.step_ns / 1000 * 0.99)
    assert gpuwhy(folder, "--step-time", f"{step_us}us", "--json")["step"]["untraced_ns"] == step_us * 1000
    assert "Check its unit" in gpuwhy(folder, "--step-time", f"{step_us}ms", status=2)


@pytest.mark.parametrize("option", ["--against", "--perfetto", "--kernel"])
def test_options_for_one_file_are_refused(gpuwhy, folder, option):
    assert f"{option} is not for several ranks" in gpuwhy(folder, option, folder / "other", status=2)


def test_the_page_does_not_overwrite_a_ranks_trace(gpuwhy, folder):
    assert "one of the inputs" in gpuwhy(folder, "--html", folder / "rank-1.json", status=2)


def test_the_page_has_the_map_and_the_two_ranks_and_keeps_names_as_text(gpuwhy, folder, tmp_path):
    (folder / "<img src=x>.txt").write_text("")
    gpuwhy(folder, "--html", tmp_path / "page.html")
    with pages.chromium() as browser:
        page = pages.Page(browser, tmp_path / "page.html")
        assert page.faults() == []
        on_map, side_by_side = page.all("figcaption", "each.textContent")
        assert "A red row" in on_map
        assert re.search(r"rank 2 \(late\) beside rank [01] \(typical\)", side_by_side)
        assert "<img src=x>.txt" in "".join(page.all("li", "each.textContent"))


def test_python_takes_a_folder_or_a_list(folder):
    found = package.diagnose(folder)
    assert (found.kind, found.stragglers, found.late.reason.tolist()) == ("ranks", [2], ["loader"])
    assert found.ranks.set_index("rank").waiting_ns.idxmin() == 2
    assert found.collectives.kind.tolist() == ["all_reduce"]
    assert found.findings.cause[0] == "straggler"
    assert "Rank 2 is late" in found._repr_html_()
    assert package.diagnose([str(path) for path in folder.iterdir()]).data == found.data


def test_mcp_takes_a_folder_or_files_and_reads_nothing_outside_its_root(folder, written):
    root = Root.at(folder.parent)
    reply = tool.diagnose(root, tool.Given(path="traces", limit=2))
    assert (reply.kind, reply.stragglers, reply.page.totals["ranks"], len(reply.ranks)) == ("ranks", [2], 3, 2)
    assert reply.answer[0].startswith("Rank 2 is late")
    pair = tool.diagnose(root, tool.Given(path="traces/rank-2.json", other_ranks=["traces/rank-0.json"]))
    assert [each.path for each in pair.artifacts] == ["traces/rank-2.json", "traces/rank-0.json"]
    (folder / "link.json").symlink_to(written[0])
    with pytest.raises(GpuwhyError, match="outside the root"):
        tool.diagnose(root, tool.Given(path="traces"))
