"""The advice on options, against ncu's own section files."""

import re

import pytest
from gpuwhy.formats.ncu import ncu_rep
from gpuwhy.formats.ncu.sections import option_for


@pytest.mark.parametrize(
    ("metrics", "form", "options"),
    [
        ([], "details", ""),
        (["gpu__time_duration.sum", "sm__cycles_active.avg"], "details", "--section SpeedOfLight"),
        (["memory_l1_wavefronts_shared"], "details", "--section SourceCounters --page raw"),
        (["memory_l1_wavefronts_shared"], "report", "--section SourceCounters"),
        (["lts__t_bytes.sum", "launch__grid_size"], "details", "--section LaunchStats --metrics lts__t_bytes.sum"),
        (["launch__grid_size", "gpu__time_duration.sum", "inst_executed", "dram__bytes_read.sum"], "raw", "--set full"),
    ],
)
def test_options_suit_the_form_of_the_file(metrics, form, options):
    assert option_for(metrics, form) == options


def test_a_named_section_does_collect_the_metric(ncu_sample):
    (kernel,) = ncu_rep.extract(ncu_sample)
    lists = {name: metric["value"] for name, metric in kernel["metrics"].items() if isinstance(metric["value"], str)}
    collected = {}
    for path in (ncu_sample.parents[3] / "sections").glob("*.section"):
        text = path.read_text()
        listed = [value for name, value in lists.items() if name in text]
        if path.stem == "MemoryWorkloadAnalysis_Tables":
            listed += [value for name, value in lists.items() if re.fullmatch(r"group:memory__\w+_table", name)]
        collected[re.search(r'^Identifier: "(.*)"', text, re.MULTILINE)[1]] = re.split(
            r'[",]', ",".join([text, *listed])
        )
    named = {
        metric: option.split()[1]
        for metric in kernel["metrics"]
        if (option := option_for([metric], "report")).startswith("--section")
        and not metric.startswith(("launch__", "device__", "smsp__pcsamp_"))
    }
    assert len(named) > 150
    assert {metric: section for metric, section in named.items() if metric not in collected[section]} == {}
