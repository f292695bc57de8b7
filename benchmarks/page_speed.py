"""The size of a trace's page for a million kernels, and how long Chromium takes to open it.

    python benchmarks/page_speed.py [--kernels 1000000] [--rounds 3]

The export is the synthetic one of diagnose_speed.py. It is drawn twice: one step of it, and all of it as one step,
which is the most that a page can be asked to hold. The time is the browser's own, from the request until the timeline
is drawn. Each round also opens the page of a small export, so the ratio shows what the trace's size costs.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from diagnose_speed import make_export
from gpuwhy import bundled
from gpuwhy.formats.traces import nsys_sqlite as tables

MOST_BYTES, MOST_S = 8e6, 2.0
FEW_KERNELS = 1000
WHOLE = "everything"


def write_page(export: Path, page: Path, *options: str) -> Path:
    command = [sys.executable, "-m", "gpuwhy", "diagnose", str(export), "--html", str(page), *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return page


def mark_as_one_range(export: Path) -> None:
    with closing(sqlite3.connect(export)) as database:
        database.execute(
            f"INSERT INTO {tables.NVTX} (start, end, eventType, text, globalTid, domainId) "
            f"SELECT min(start), max(end), 59, '{WHOLE}', min(globalTid), 0 FROM {tables.CALLS}"
        )
        database.commit()


def cpu_s(tab: Any) -> float:
    """Of the tab's whole process so far. Unlike the time to open, it hardly grows on a busy machine."""
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable")
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(float(each["value"]) for each in metrics if each["name"] == "ProcessTime")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sys.path.append(str(bundled.ROOT / "tests"))
    from support.pages import Page, chromium

    with tempfile.TemporaryDirectory() as scratch:
        small, large = (Path(scratch, f"{name}.sqlite") for name in ("small", "large"))
        make_export(small, FEW_KERNELS, "outer")
        kernels = make_export(large, arguments.kernels, "outer")[tables.KERNELS]
        pages = {
            f"{FEW_KERNELS:,} kernels": write_page(small, Path(scratch, "small.html")),
            f"{kernels:,} kernels, in steps": write_page(large, Path(scratch, "steps.html")),
        }
        mark_as_one_range(large)
        pages[f"{kernels:,} kernels, as one step"] = write_page(large, Path(scratch, "one.html"), "--range", WHOLE)
        seconds: dict[str, list[float]] = {name: [] for name in pages}
        cpu_seconds: dict[str, list[float]] = {name: [] for name in pages}
        with chromium() as browser:
            for name, path in list(pages.items()) * arguments.rounds:
                page = Page(browser, path, viewport={"width": 1400, "height": 1000})
                seconds[name].append(int(page.chart().get_attribute("data-drawn")) / 1000)
                cpu_seconds[name].append(cpu_s(page.tab))
                page.tab.close()
        sizes = {name: path.stat().st_size for name, path in pages.items()}

    medians = {name: statistics.median(each) for name, each in seconds.items()}
    for name, median in medians.items():
        ratio = median / next(iter(medians.values()))
        print(
            f"{name}: {sizes[name] / 1e6:.1f} MB, open in {median:.2f} s ({ratio:.2f} of the small page's time), "
            f"with {statistics.median(cpu_seconds[name]):.2f} s of CPU"
        )
    is_met = max(sizes.values()) < MOST_BYTES and max(medians.values()) < MOST_S
    print(f"Under {MOST_BYTES / 1e6:.0f} MB and {MOST_S:.0f} s: {'met' if is_met else 'MISSED'}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
