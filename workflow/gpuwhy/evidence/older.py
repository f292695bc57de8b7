"""All that differs in what an earlier gpuwhy stored. Each function gives one thing in today's form, as it is read.

Fields that were added since need nothing here: their dataclasses have defaults.
"""

import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuwhy.evidence.record import DERIVED
from gpuwhy.evidence.secrets.names import SECRET
from gpuwhy.files import Json
from gpuwhy.study.values import TYPED

_RUNS = ".situations"  # in the results: the settings of each run
MOST_SOURCES_TRIED = 12  # each subset of them is tried
RESPELLED = "An earlier gpuwhy measured this, and respelled its parameters: 3.10 as 3.1, 1e-3 as 0.001."
UNCONVERTED = (
    "An earlier gpuwhy read the metric, and converted no unit but those of time. If the program printed "
    "several, such as MB/s and GB/s, measure again"
)


def archive_format(manifest: Json) -> int:
    """Format 1 has no RO-Crate metadata and no list of checksums. Nor has a results folder."""
    return int(manifest.get("archive_format", 1))


def _is_earliest(manifest: Json) -> bool:
    return "analysis" not in manifest


def study_text(text: str, manifest: Json) -> str:
    """The earliest results have another placeholder in the kept study file, which YAML reads as a list."""
    return text.replace("[secret]", SECRET) if _is_earliest(manifest) else text


def respelled(written: Mapping[str, object]) -> Json | None:
    """A study's settings as the first release read them, if that differs: it lost how a number was typed."""
    return {name: value for name, value in written.items() if name != TYPED} if TYPED in written else None


def own_sources(manifest: Json, recorded: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The earliest manifests don't say which of a gate's sources are its baseline's alone, so any could be its own."""
    sizes = range(len(recorded)) if _is_earliest(manifest) and len(recorded) <= MOST_SOURCES_TRIED else ()
    return (dict(items) for size in sizes for items in itertools.combinations(recorded.items(), size))


def hides_own_sources(manifest: Json, recorded: Mapping[str, str], baseline_has_one: bool) -> bool:
    """Whether `own_sources` may miss them: there are too many, or the baseline's own are unknown too."""
    return _is_earliest(manifest) and (len(recorded) > MOST_SOURCES_TRIED or baseline_has_one)


def other_attempts(entry: Json) -> list[Json]:
    """Those of a manifest's job whose files it lists. Format 1 only names them."""
    return [other for other in entry.get("other_attempts", ()) if "files" in other]


def has_unconverted_metric(block: Json) -> bool:
    return any("metric" in timed and "metric_unit" not in timed for timed in block["processes"])


def is_results(folder: Path) -> bool:
    """Whether the first release ran a study into this folder, and no later one has."""
    return os.path.lexists(folder / _RUNS)


def tidy(results: Path) -> None:
    """Remove what the first release told finished jobs by, from a folder that is run in again. None is evidence."""
    for pattern in ("live/*/*", "recorded/*/*/*", f"{DERIVED}/*/*"):
        for name in ("done.json", f"done-*{'[0-9a-f]' * 12}.json"):
            for receipt in results.glob(f"{pattern}/{name}"):
                receipt.unlink()
    for folder in (_RUNS, f"{DERIVED}/conclusion"):
        shutil.rmtree(results / folder, ignore_errors=True)
