"""Today's diagnosis of four NCCL ranks that shared an H200, against what was planted in them and measured untraced."""

import pytest
import ranks_recordings
from gpuwhy import bundled


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return list(ranks_recordings.score(tmp_path_factory.mktemp("ranks")))


def test_the_rank_and_the_reason_are_those_that_were_planted(rows):
    assert len(rows) == 12
    for row in rows:
        reason = ranks_recordings.PLANTED[row.case][2]
        assert (row.stragglers, row.reasons) == (row.late, [reason] * bool(reason)), row


def test_each_saving_is_within_ten_points_and_the_table_is_current(rows):
    assert [row.predicted for row in rows] == pytest.approx([row.measured for row in rows], abs=0.1)
    assert ranks_recordings.table(rows) in (bundled.ROOT / "docs/accuracy.md").read_text()
