"""Results of an earlier gpuwhy, with one figure or word changed. Their values are derived again only once."""

import json
import re
import shutil
from copy import deepcopy
from functools import cache, partial
from pathlib import Path

import pytest
from gpuwhy import bundled
from gpuwhy.audit import kept_study, measured_fields, passages, statements
from gpuwhy.audit.verify import verify
from gpuwhy.claims.outcome import Outcome
from support.forging import faults

RELEASED = Path(__file__).parent / "archives/format-2-released.tar.xz"


class Results:
    def __init__(self, archive, folder):
        shutil.unpack_archive(archive, folder, "xztar")
        (self.folder,) = folder.iterdir()
        self.pages = {name: (self.folder / name).read_text() for name in statements.PAGES}
        self.outcome = json.loads((self.folder / "claims.json").read_text())
        manifest = json.loads((self.folder / "manifest.json").read_text())
        self.study = kept_study.read(self.folder, manifest, folder / "study").study.written
        self.read = cache(partial(passages.read, drawing=lambda path: (self.folder / path).read_text()))

    def faults(self, pages, derived=None):
        """No page of today's helps here, as none will once the report is redesigned."""
        read = {name: self.read(name, text) for name, text in pages}
        outcomes = map(Outcome.from_json, (self.outcome, derived or self.outcome))
        return statements.faults(read, statements.Evidence(*outcomes, self.study))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A live cpu study with a metric, a check, a failed gate, a parameter 3.10, and a claim of each verdict."""
    return Results(RELEASED, tmp_path_factory.mktemp("released"))


def test_verify_says_what_the_earlier_gpuwhy_misread():
    verified = verify(RELEASED)
    assert faults(verified) == ""
    assert re.search("3.10 as 3.1.*converted no unit", " ".join(verified.notes))


@pytest.mark.parametrize("path", sorted(RELEASED.parent.glob("format-2*")), ids=lambda path: path.name)
def test_honest_pages_state_their_results(path, tmp_path):
    results = Results(path, tmp_path)
    assert results.faults(results.pages.items()) == []


def test_a_gpu_studys_pages_may_have_their_own_predicted_savings(tmp_path):
    results = Results(bundled.RECORDINGS / "decoder-latency.tar.xz", tmp_path)
    later = deepcopy(results.outcome)
    for row in (*later["claims"], *later["regressions"]):
        row |= {"predicted_saving": 0.777, "cause": "another"}
    assert measured_fields.differences(results.outcome, later) == results.faults(results.pages.items(), later) == []


CHANGES = {
    "a verdict": (r"(?<=[>*])refuted", "supported"),
    "a comparison's verdict": (r"(?<=[>*])slower", "much faster"),
    "a verdict's denial": (r"(\*\*|<span[^>]*>)refuted", r"not supported \1refuted"),
    "a heading's verdict": (r"(?<=Claim: all )(\*\*refuted\*\*|<span.*?</span>)", "confirmed"),
    "a claim's own saving": (r"(The saving is (?:<a [^>]*>|\[))50\.0% \([^)]*\)", r"\g<1>30.0%"),
    "a gate": (r"(\| \*\*|<div><span[^>]*>)failed", r"\1passed"),
    "a prediction": (r"(?<=[>*])holds", "undecided"),
    "a rival": (r"(?<=[>*])rejected", "not rejected"),
    "a ratio": (r"0\.500 \(", "0.300 ("),
    "a ratio's last digit": (r"0\.500 \(", "0.501 ("),
    "an interval": (r"0\.500 \(0\.\d+", "0.500 (0.100"),
    "a saving": (r"50\.0% \(", "90.0% ("),
    "a saving's sign": (r"50\.0% \(", "−50.0% ("),
    "a saving, with no interval": (r"50\.0% \([^)]*\)", "90.0%"),
    "a reason": (r"at most [\d.]+%", "at most 90.0%"),
    "a metric": (r"1,80\d MB/s", "2,801 MB/s"),
    "whose saving": (r"(?<=[>`])fix(?=(`|</code>) saves)", "scaled"),
    "the baseline": ("against baseline", "against scaled"),
    "a row left out": (r"(?m)^.*slower.*against baseline.*\n", ""),
    "a new sentence": (r"(?m)^(?=## Limits|<h2>Limits)", "<p>It is 4 times faster.</p>\n\n"),
}


@pytest.mark.parametrize("names", [["report.md"], ["report.html"], statements.PAGES], ids="+".join)
@pytest.mark.parametrize(("old", "new"), CHANGES.values(), ids=CHANGES)
def test_one_change_in_either_page_or_both_fails(released, names, old, new):
    pages = released.pages | {name: re.sub(old, new, released.pages[name], count=1) for name in names}
    assert all(pages[name] != released.pages[name] for name in names)
    assert {path for path, _ in released.faults(pages.items())} == set(names)


def test_the_pages_must_state_a_result_in_the_same_words(released):
    pages = released.pages | {"report.md": released.pages["report.md"].replace(" saves [", " costs [", 1)}
    ((_, fault),) = released.faults(pages.items())
    assert "disagree" in fault and "costs" in fault


def test_a_verdicts_colour_is_held(released):
    page = released.pages["report.html"].replace('data-verdict="refuted">', 'data-verdict="supported">', 1)
    assert 'has "supported"' in released.faults((released.pages | {"report.html": page}).items())[0][1]


@pytest.mark.parametrize(
    "where",
    [
        ("comparisons", 0, "ratio"),
        ("comparisons", 0, "ci_high"),
        ("comparisons", 1, "verdict"),
        ("comparisons", 0),
        ("claims", 0, "measured_saving"),
        ("claims", 0, "saving_ci_low"),
        ("claims", 1, "verdict"),
        ("claims", 1, "reasons"),
        ("claims", 0, "predictions", 0, "outcome"),
        ("claims", 0, "rivals", 0, "largest_effect"),
        ("claims", 0, "rivals", 0),
        ("timings", 0, "wall_ns"),
        ("gates", 4, "status"),
        ("margin",),
    ],
    ids=str,
)
@pytest.mark.parametrize("removed", [False, True])
def test_a_measured_value_may_be_neither_changed_nor_left_out(released, where, removed):
    holder = stated = deepcopy(released.outcome)
    for name in where[:-1]:
        holder = holder[name]
    if removed:
        del holder[where[-1]]
    else:
        holder[where[-1]] = 0.123
    assert measured_fields.differences(stated, released.outcome)
