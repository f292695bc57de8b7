"""claims.json, as each version of gpuwhy has stored it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from gpuwhy import bundled
from gpuwhy.claims.outcome import CLAIMS, Outcome
from gpuwhy.evidence import tarball

ARCHIVES = Path(__file__).parents[1] / "audit/archives"
STORED = [*sorted(ARCHIVES.glob("*.tar.xz")), bundled.RECORDINGS / "decoder-latency.tar.xz"]


def holds(whole, part):
    if isinstance(part, dict):
        return all(name in whole and holds(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("archive", STORED, ids=lambda path: path.name)
def test_a_stored_file_loses_no_field_when_it_is_loaded(archive):
    stored = json.loads(tarball.read_member(archive, CLAIMS))
    assert holds(Outcome.from_json(stored).to_json(), stored)


def test_a_field_that_the_earliest_files_lack_has_the_meaning_that_it_had_then():
    outcome = Outcome.from_json(json.loads(tarball.read_member(ARCHIVES / "format-1-earliest.tar.xz", CLAIMS)))
    assert (outcome.claims[0].declared, outcome.comparisons[0].time, outcome.capacities) == ("unknown", "wall time", [])
    assert outcome.timings[0].values == outcome.timings[0].process_medians_ns


def test_a_malformed_field_is_named():
    stored = json.loads(tarball.read_member(STORED[0], CLAIMS))
    stored["comparisons"][0]["ratio"] = "half"
    with pytest.raises(ValueError, match=r"comparisons\[0\]\.ratio"):
        Outcome.from_json(stored)


def test_checking_a_studys_claims_loads_no_numpy():
    code = "import sys, gpuwhy.claims.validation; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
