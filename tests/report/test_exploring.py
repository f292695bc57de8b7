"""Using a trace's page in a real browser.

The trace is synthetic. Each step of 10 ms has 6 ms of products, and then the GPU waits 4 ms for the CPU.
"""

import json
import re

import pytest
from gpuwhy.cli.main import main
from playwright.sync_api import expect
from support import pages
from support.simulated_job import Fault, Job

MS = 1_000_000
HOSTILE = "</script><img src=x onerror=console.error(1)><!-- $$x$$ @label"
# Each product's module, size and microseconds.
PRODUCTS = [("Attention", 8192, 3000), (HOSTILE, 4096, 2000), *(("Head", 1000 + n, 100) for n in range(10))]
TIMELINE, FLAME, ROOFLINE = range(3)
ROW_PX = 24


def write_trace(path):
    events = []

    def add(category, name, start, length, **args):
        events.append({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length})
        events[-1]["args"] = args

    for step in range(4):
        now = start = 10_000 * step
        add("user_annotation", f"ProfilerStep#{step}", start, 10_000)
        for at, (module, size, length) in enumerate(PRODUCTS):
            ids = {"correlation": len(events) + 1, "device": 0, "stream": 7}
            inputs = {"Input Dims": [[size, size]] * 2, "Input type": ["c10::BFloat16"] * 2}
            add("python_function", f"nn.Module: {module}_0", start + 6 * at, 5)
            add("cpu_op", "aten::mm", start + 6 * at + 1, 3, **inputs)
            add("cuda_runtime", "cudaLaunchKernel", start + 6 * at + 2, 1, **ids)
            add("kernel", f"gemm{size}", now + 4, length, **ids)
            now += length
        add("cuda_runtime", "cudaDeviceSynchronize", start + 100, 5906, correlation=len(events) + 1)
        add("user_annotation", HOSTILE, start + 6010, 3980)
    path.write_text(
        json.dumps({"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}], "traceEvents": events})
    )


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exploring")
    write_trace(folder / "trace.json")
    assert (
        main(["diagnose", str(folder / "trace.json"), "--range", "ProfilerStep", "--html", str(folder / "page.html")])
        == 0
    )
    return folder / "page.html"


@pytest.fixture(scope="module")
def running():
    with pages.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def opened(running, written):
    return pages.Page(running, written, viewport={"width": 1000, "height": 800})


@pytest.fixture
def page(opened):
    """The tests share one tab, and each begins with the whole step in view."""
    opened.chart(TIMELINE).press("0")
    yield opened
    assert opened.errors == []


def shown_ms(chart):
    return [int(chart.get_attribute(f"data-{edge}-ns")) / MS for edge in ("start", "end")]


def point(chart, across, row):
    box = chart.bounding_box()
    return box["x"] + 8 + (box["width"] - 24) * across, box["y"] + ROW_PX * (row + 0.5)


def row_of(page, name):
    return page.all(".rows > div", "each.textContent").index(name)


def hover(page, chart, across, row):
    page.tab.mouse.move(*point(chart, across, row), steps=2)
    return chart.locator("xpath=../div[@class='tip']")


def test_the_bar_splits_a_step_as_it_was_planted(page):
    shares = dict(re.match(r"(.*): (\d+)%", each).groups() for each in page.all(".split li", "each.textContent"))
    assert sum(int(share) for label, share in shares.items() if "busy" in label) == pytest.approx(60, abs=1)
    assert sum(int(share) for label, share in shares.items() if "idle" in label) == pytest.approx(40, abs=1)


def test_the_timeline_zooms_and_pans_with_the_keys_and_stays_within_the_step(page):
    chart = page.chart(TIMELINE)
    assert shown_ms(chart) == [0, 10]
    for keys, expected in ((["+"], [2.5, 7.5]), (["ArrowRight"], [3.75, 8.75]), (["ArrowRight"] * 3, [5, 10])):
        for key in keys:
            chart.press(key)
        assert shown_ms(chart) == expected
    page.tab.get_by_role("button", name="Zoom out").first.click()
    assert shown_ms(chart) == [0, 10]


def test_the_timeline_zooms_at_the_pointer_and_can_be_dragged(page):
    chart, mouse = page.chart(TIMELINE), page.tab.mouse
    mouse.move(*point(chart, 0.2, 1))
    page.tab.keyboard.down("Control")
    mouse.wheel(0, -150)
    page.tab.keyboard.up("Control")
    expect(chart).not_to_have_attribute("data-start-ns", "0")
    start, end = shown_ms(chart)
    assert end - start < 8 and start + 0.2 * (end - start) == pytest.approx(2, abs=0.1)
    mouse.move(*point(chart, 0.6, 1))
    mouse.down()
    mouse.move(*point(chart, 0.4, 1), steps=4)
    mouse.up()
    assert shown_ms(chart) == pytest.approx([each + 0.2 * (end - start) for each in (start, end)], abs=0.1)


def test_hovering_over_a_kernel_names_it_with_its_time_and_operator(page):
    tip = hover(page, page.chart(TIMELINE), 0.15, row_of(page, "GPU 0, stream 7"))
    expect(tip).to_contain_text("gemm8192" + "3 ms" + "Launched by aten::mm")


def test_choosing_a_finding_goes_to_the_timeline_and_marks_its_place(page):
    chart = page.chart(TIMELINE)
    for key in ("+", "+", "+", *["ArrowLeft"] * 16):
        chart.press(key)
    assert shown_ms(chart)[1] < 6
    card = page.tab.locator(".card", has_text="host_work")
    card.evaluate("each => each.open = true")
    card.get_by_text("Show it on the timeline").press("Enter")
    expect(chart).to_have_attribute("data-marked", "1")
    expect(chart).to_be_in_viewport()
    start, end = shown_ms(chart)
    assert 0 < start <= 6 and end == 10
    expect(page.tab.locator(".live > p")).to_contain_text(re.compile(r"Marked: (3\.9\d|4) ms of this step's 10 ms"))
    page.tab.locator("[aria-pressed=true]").click()
    assert (chart.get_attribute("data-marked"), shown_ms(chart)) == ("0", [0, 10])


def test_a_hostile_name_is_only_text_in_the_timeline_and_the_flame_graph(page):
    expect(hover(page, page.chart(TIMELINE), 0.8, row_of(page, "Ranges")).locator("strong")).to_have_text(HOSTILE)
    expect(hover(page, page.chart(FLAME), 0.7, 1)).to_contain_text(f"{HOSTILE}2 ms: 33.3%")
    assert page.all("img[onerror]", "1") == []


def test_a_click_zooms_the_flame_graph_to_a_module(page):
    chart = page.chart(FLAME)
    page.tab.mouse.click(*point(chart, 0.95, 1))
    expect(chart).to_have_attribute("data-start-ns", str(5 * MS))
    chart.press("0")


def test_the_roofline_puts_a_product_at_its_flops_for_each_byte_and_second(page):
    page.chart(ROOFLINE)
    x, y, *_ = page.all("figure > script", "JSON.parse(each.textContent)")[ROOFLINE]["points"][0]
    assert (x, y) == pytest.approx((2 * 8192**3 / (3 * 2 * 8192**2), 2 * 8192**3 / 3e-3 / 1e12), rel=0.001)


def test_a_table_sorts_by_amount_and_filters_all_of_its_rows(page):
    part = page.tab.locator(".part", has_text="Operator or kernel")
    times, header = part.locator("tbody tr:visible td:nth-child(4)"), part.get_by_role("button", name="GPU time")
    assert times.count() == 8
    header.press("Enter")
    assert times.all_inner_texts()[:3] == ["3 ms", "2 ms", "100 µs"]
    header.press("Enter")
    part.get_by_role("button", name="Show all").click()
    assert times.all_inner_texts() == [*["100 µs"] * 10, "2 ms", "3 ms"]
    part.get_by_role("searchbox").fill("MM 4096")
    assert times.all_inner_texts() == ["2 ms"]
    part.get_by_role("searchbox").fill("")


def test_in_dark_mode_the_drawn_page_is_dark_and_whole(running, written):
    page = pages.Page(running, written, color_scheme="dark")
    for number in (TIMELINE, FLAME, ROOFLINE):
        page.chart(number)
    paper, ink = (
        max(map(int, re.findall(r"\d+", page.all("body", f"getComputedStyle(each).{name}")[0])))
        for name in ("backgroundColor", "color")
    )
    assert paper < 60 and ink > 200
    assert page.faults() == []


def test_with_no_scripts_the_figures_are_pictures_and_no_row_is_left_out(running, written):
    tab = pages.Page(running, written, java_script_enabled=False).tab
    assert tab.locator("figure img:visible").count() == 3
    assert tab.locator("tr:visible", has_text="aten::mm").count() == len(PRODUCTS)


def test_choosing_a_late_rank_marks_as_much_waiting_as_was_planted(running, tmp_path):
    Job(data=2, steps=4, layers=2, faults=(Fault("loader", 30 * MS, 1),)).run.write(tmp_path)
    assert main(["diagnose", str(tmp_path), "--html", str(tmp_path / "page.html")]) == 0
    page = pages.Page(running, tmp_path / "page.html")
    page.tab.get_by_role("button", name="late rank").click()
    marked = re.search(r"Marked: ([\d.]+) ms", page.tab.locator(".live > p").inner_text())
    assert float(marked[1]) == pytest.approx(30, rel=0.15)
    assert page.faults() == []


def test_the_policy_runs_no_script_but_the_pages_own(running, written, tmp_path):
    (tmp_path / "page.html").write_text(
        written.read_text().replace("</main>", "<script>document.title='x'</script>", 1)
    )
    page = pages.Page(running, tmp_path / "page.html")
    assert page.tab.title() != "x" and "Content Security Policy" in page.errors[0]
