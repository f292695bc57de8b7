"""Today's predictions against savings that were measured on a real GPU."""

import statistics

import accuracy
import pytest
from gpuwhy import bundled


@pytest.fixture(scope="module")
def rows():
    return accuracy.rows()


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
