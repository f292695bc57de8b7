"""The pages, in a real browser. The two studies are replayed from an H100; the trace with odd names is synthetic."""

import csv
import io
import json
import re
import shutil
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from gpuwhy import bundled, files
from gpuwhy.cli.main import main
from markdown_it import MarkdownIt
from playwright.sync_api import expect
from support import pages, synthetic
from support.project import Project
from support.synthetic import US, Program

SCRIPT, PIPE, FORMULA = "<script>console.error(1)</script>", "a|b", "=1+1"
LONG = "void ns::apply<" + "ns::detail::Functor<float, ns::Tile<128, 64>>, " * 8 + "true>(float const*, float*, int)"
SHORT = "apply<Functor,Tile>"
STUDY = """\
command: [sh, -c, echo 42]
timing: {processes: 2}
variants: {baseline: {}, other: {}}
gate: {compare: stdout}
claims:
  - id: names
    mechanism: Words with <b>tags</b> | and bars.
    treatment: other
    least_saving: 0.5
    predict:
      - {measure: kernel.count, name: "a|b", change: same}
      - {measure: range.count, name: "<script>", change: same}
"""
# A table's row that has a figure and no link to a file, and a chart that has none.
UNCITED_ROWS = "table:not(.sides) tr:has(td):not(:has(a[href]:not([href^='#'])))"
UNCITED_CHARTS = "figure:not(:has(a[href]:not([href^='#'])))"


@pytest.fixture(scope="module")
def visit():
    with pages.chromium() as running:
        yield lambda path, **settings: pages.Page(running, path, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def pagerank(replayed_once):
    return replayed_once("pagerank", "manifest")


@pytest.fixture(scope="module")
def vector_loads(replayed_once):
    return replayed_once("vector-loads", "manifest")


@pytest.fixture(scope="module")
def odd_trace(folder):
    program = Program()
    for _ in range(2):
        for name in ("<script>", SCRIPT, PIPE, FORMULA, LONG):
            with program.range(name):
                program.kernel(name, 100 * US)
                program.sync()
                program.host(100 * US)
    return synthetic.write(folder / "odd.sqlite", program)


@pytest.fixture(scope="module")
def odd_names(folder, odd_trace):
    project = Project(folder / "odd")
    project.use_synthetic_gpu(odd_trace)
    project.measure_apart(STUDY)
    return project.results


def as_archived(results, target):
    """What an archive unpacks to: each file of the manifest that is not private."""
    public = [each["path"] for each in files.read_json(results / "manifest.json")["artifacts"] if not each["private"]]
    for path in (*public, "manifest.json"):
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(results / path, target / path)
    return target


def rendered_markdown(results):
    return MarkdownIt().enable("table").render((results / "report.md").read_text())


@pytest.mark.parametrize("study", ["pagerank", "vector_loads", "odd_names"])
def test_a_report_is_whole_readable_and_cites_each_figure(visit, request, study, tmp_path):
    results = as_archived(request.getfixturevalue(study), tmp_path)
    page = visit(results / "report.html")
    assert page.faults() == []
    assert len(page.all("td.number", "1")) > 50 and len(page.all("figure", "1")) > 3
    uncited = page.all(UNCITED_ROWS, "each.textContent")
    assert [row for row in uncited if re.search(r"\d", row)] == []
    assert page.all(UNCITED_CHARTS, "each.textContent") == []
    markdown = rendered_markdown(results)
    for target in set(re.findall(r'(?:href|src)="([^"]*)"', markdown)):
        assert f'id="{target[1:]}"' in markdown if target[0] == "#" else (results / unquote(target)).is_file(), target


def test_a_figure_leads_to_the_file_that_holds_it(visit, pagerank):
    tab = visit(pagerank / "report.html").tab
    tab.get_by_role("navigation").get_by_text("Claim: sync").click()
    cells = tab.locator("tr", has_text="api.calls of cudaMemcpyAsync").first.locator("td.number a")
    for cell, copies in zip(cells.all(), (50, 2), strict=True):  # of 50 iterations: each one, and each 25th
        held = files.read_json(pagerank / cell.get_attribute("href"))["api"]["cudaMemcpyAsync"]["count"]
        assert (cell.inner_text(), set(held)) == (str(copies), {copies})
    tab.locator("svg a", has_text="diagnose").first.click()
    tab.wait_for_url("**/diagnose/baseline-*/*/diagnosis.json")


def test_the_report_draws_the_jobs_and_sources_that_why_prints(visit, vector_loads, capsys):
    claim = files.read_json(vector_loads / "claims.json")["claims"][0]["id"]
    assert main(["why", str(vector_loads), claim]) == 0
    printed = capsys.readouterr().out
    page = visit(vector_loads / "report.html")
    drawn = page.all("svg", "[...each.querySelectorAll('a')].map(a => a.href.baseVal)")[0]
    jobs = {target.rpartition("/")[0] for target in drawn if "/attempt-" in target}
    assert jobs == set(re.findall(r"^ +(\S+/attempt-\d+)/$", printed, re.MULTILINE))
    assert {job.split("/")[-3] for job in jobs} >= {"timing", "explain", "profile", "sass", "gate", "build"}
    source = files.sha256(bundled.ROOT / "kernels/vector-loads/attenuate.cu")
    assert f"attenuate.cu: {source[:8]}" in page.all("svg title", "each.textContent") and source[:12] in printed


def test_a_live_studys_chain_passes_from_a_summary_through_the_tables_to_its_capture(odd_names, capsys):
    assert main(["why", str(odd_names), "names", "--json"]) == 0
    steps = {step["folder"]: step for step in json.loads(capsys.readouterr().out)["steps"]}
    summaries = [step for step in steps.values() if step["stage"] == "stats"]
    tables = [steps[need] for step in summaries for need in step["needs"] if steps[need]["stage"] != "capture"]
    read = [(step["stage"], steps[need]["stage"], steps[need]["variant"]) for step in tables for need in step["needs"]]
    assert read == [("tables", "capture", "baseline"), ("tables", "capture", "other")]


def test_a_report_begins_with_the_change_and_its_gain_and_folds_the_rest(visit, pagerank):
    tab = visit(pagerank / "report.html", viewport={"width": 800, "height": 800}).tab
    for answer in ("makes the host wait", "Copies it after every 25th iteration", "37.3%", "GPU idle ("):
        box = tab.get_by_text(answer).first.bounding_box()
        assert box["y"] + box["height"] < 800, answer
    assert tab.evaluate("document.documentElement.scrollHeight") < 1600
    tab.get_by_role("navigation").get_by_text("Machine and provenance").press("Enter")
    expect(tab.get_by_text("holds the verdicts as data")).to_be_visible()


def test_a_report_prints(visit, vector_loads):
    pdf = visit(vector_loads / "report.html").tab.pdf(format="A4")
    assert 5 < len(re.findall(rb"/Type /Page\b", pdf)) < 40


def test_the_pages_of_a_profile_and_of_two_listings_are_whole_and_readable(visit, vector_loads, ncu_sample, tmp_path):
    old, *_, new = sorted(vector_loads.glob("recorded/*/sass/*/*/*.sass"))
    for command in (["diagnose", ncu_sample], ["sass", new, "--against", old, "--listing"]):
        assert main([*map(str, command), "--html", str(tmp_path / "page.html")]) == 0
        page = visit(tmp_path / "page.html")
        assert page.faults() == [] and page.all("td", "1")


def test_the_checks_catch_a_bad_page(visit, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<!doctype html><main><pre style="overflow: hidden">' + "x" * 400 + '</pre><p style="width: 500px">wide</p>'
        '<a href="gone.json">a</a><a href="#gone">b</a><img src="gone.png"><script>console.error("no")</script>'
        "<details><summary>fold</summary><p>inside</p></details></main>"
    )
    faults = "\n".join(visit(tmp_path / "bad.html").faults())
    expected = ["phone: the page scrolls", "wide: PRE is cut off", "print: hidden: inside", "a chart is not drawn"]
    for fault in (*expected, "request: file:", "console: no", "link: gone.json", "link: #gone"):
        assert fault in faults


def assert_names_are_text(page):
    assert page.errors == [] and page.all("main script:not([type]), b", "1") == []
    assert set(page.all("td code", "each.textContent")) >= {"<script>", PIPE, FORMULA}
    whole = "[each.textContent, document.querySelector(each.hash + ' + dd').textContent]"
    assert [SHORT, LONG] in page.all("td a.shortened", whole)


def test_odd_and_long_names_stay_text_on_a_traces_page(visit, odd_trace, tmp_path):
    arguments = ["diagnose", str(odd_trace), "--against", str(odd_trace), "--html", str(tmp_path / "page.html")]
    assert main(arguments) == 0
    assert_names_are_text(page := visit(tmp_path / "page.html"))
    assert page.faults() == []


def test_odd_and_long_names_stay_text_in_a_report(visit, odd_names, tmp_path):
    assert_names_are_text(visit(odd_names / "report.html"))

    (tmp_path / "markdown.html").write_text(f"<meta charset=utf-8>{rendered_markdown(odd_names)}")
    page = visit(tmp_path / "markdown.html")
    assert page.all("script, b", "1") == []
    rows = page.all("tr", "[...each.cells].map(cell => cell.textContent)")
    assert ["kernel.count of a|b", "same, within 2%", "2", "2", "holds"] in rows
    assert {row[0] for row in rows} >= {"<script>", SCRIPT, PIPE, FORMULA, SHORT}
    assert f"{SHORT}: {LONG}" in page.all("li:has(a[id])", "each.textContent")

    drawn = [each for path in odd_names.glob("derived/report/*/*/*.svg") for each in ElementTree.parse(path).iter()]
    assert not any(each.tag.endswith("script") for each in drawn)
    assert {each.text for each in drawn if each.tag.endswith("text")} >= {"<script>", PIPE, FORMULA}


def test_a_name_is_no_formula_in_any_csv_and_is_exact_in_json(odd_names, odd_trace, capsys):
    assert main(["stats", str(odd_trace), "--report", "cuda_gpu_kern_sum", "--format", "csv"]) == 0
    printed = capsys.readouterr().out
    assert {row["Name"] for row in csv.DictReader(io.StringIO(printed))} == {"<script>", SCRIPT, PIPE, "'=1+1", LONG}
    written = [path.read_text() for path in odd_names.rglob("*.csv")]
    assert printed in written
    assert not any(cell.startswith("=") for text in written for row in csv.reader(io.StringIO(text)) for cell in row)
    assert main(["stats", str(odd_trace), "--json"]) == 0
    assert '"Name": "=1+1"' in capsys.readouterr().out
