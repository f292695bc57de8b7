"""The timeline's labels, as a real browser sets them. The view is synthetic."""

import pytest
from gpuwhy.analysis.timeline.result import Bar, Lane, View
from gpuwhy.report.timeline.timeline_figure import step
from support import pages

BOXES = """([selector, pattern]) => [...document.querySelectorAll(selector)]
  .filter(each => RegExp(pattern).test(each.textContent)).map(each => each.getBoundingClientRect())
  .map(box => [box.left, box.right])"""


@pytest.mark.parametrize("lane", ["a", "a thread with a name that is very long"])
def test_a_label_stays_inside_its_bar_however_wide_its_letters(lane):
    names = ["MEMORY_WARMUP_WMMA_GEMM" * 3, "launch_overhead" * 5, "MM" * 30, "fill_list_" * 9]
    bars = [Bar(1000 * n, 1000 * (n + 1), "kernel", name) for n, name in enumerate(names)]
    with pages.chromium() as browser:
        tab = browser.new_page(offline=True)
        tab.set_content(step("figure", View("all", 4000, [Lane(lane, bars)]), [], "").svg)
        labels = tab.evaluate(BOXES, ["text", "^(MEM|MM|launch|fill)"])
        ((first, last),) = tab.evaluate(BOXES, ["#bars-kernel > path", ""])
    drawn = [(first + (last - first) * n / 4, first + (last - first) * (n + 1) / 4) for n in range(4)]
    assert len(labels) == len(drawn) == len(names)
    for (left, right), (bar_left, bar_right) in zip(labels, drawn, strict=True):
        assert bar_left < left and right < bar_right
        assert right - left > (bar_right - bar_left) / 2
