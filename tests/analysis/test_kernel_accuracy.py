"""Today's kernel predictions against savings that were measured on a real GPU."""

from statistics import median

import pytest
from gpuwhy import bundled
from kernel_accuracy import SETS, errors, of_pairs, of_samples, of_study, table

# docs/accuracy.md gives the reason for each.
KNOWN_MISRANKED = {"development": ["causal"], "atomics-unseen": ["coo"]}
KNOWN_FAR_OFF = {"atomics-unseen": ["coo"]}


@pytest.mark.parametrize("name", ["studies", *SETS])
def test_predictions_meet_their_targets_and_the_documented_table_is_current(name, request):
    if name == "studies":
        studies = request.getfixturevalue("kernel_studies").values()
        rows = [*(row for results in studies for row in of_study(results)), *of_samples()]
    else:
        rows = list(of_pairs(name))
    assert [row.name for row in rows if row.measured > 0.1 and row.first != row.cause] == KNOWN_MISRANKED.get(name, [])
    assert median(errors(rows)) <= min(7, median(errors(rows, "ncu")) / 2)
    far_off = [row.name for row, error in zip(rows, errors(rows), strict=True) if error > 20]
    assert far_off == KNOWN_FAR_OFF.get(name, [])
    assert table(rows) in (bundled.ROOT / "docs" / "accuracy.md").read_text()
