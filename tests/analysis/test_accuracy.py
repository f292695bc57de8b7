"""Today's predictions against savings that were measured on a real GPU."""

import statistics

import accuracy
import pytest
from gpuwhy import bundled


@pytest.fixture(scope="module")
def rows():
    return accuracy.rows("timeline-causes")


@pytest.mark.parametrize("way", ["in_study", "alone"])
def test_predictions_meet_their_targets(rows, way):
    planted = [(row, getattr(row, way)) for row in rows if row.size != "decoy"]
    assert len(planted) == 12
    assert [diagnosis.findings[0].cause for _, diagnosis in planted] == [row.cause for row, _ in planted]
    errors = [abs(row.error(diagnosis)) for row, diagnosis in planted]
    assert statistics.median(errors) <= 5
    assert max(errors) <= 20
    assert all(f.saving <= 0.05 for row in rows if row.size == "decoy" for f in getattr(row, way).findings)
    assert all(0.1 <= row.measured <= 0.6 for row in rows if row.size == "limited")


def test_the_documented_table_is_current(rows):
    assert accuracy.table(rows) in (bundled.ROOT / "docs" / "accuracy.md").read_text()


def test_page_faults_rank_first_and_their_documented_table_is_current():
    rows = accuracy.rows("page-faults")
    for row in rows:
        for diagnosis in (row.in_study, row.alone):
            assert [finding.cause for finding in diagnosis.findings[:1]] == ["page_faults"] * (row.size != "decoy")
        assert abs(row.error(row.in_study)) <= 20
    assert accuracy.table(rows) in (bundled.ROOT / "docs" / "accuracy.md").read_text()
