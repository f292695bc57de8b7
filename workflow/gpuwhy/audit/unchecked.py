"""What `gpuwhy verify` can't derive, since it runs no code of the study's, and has only what was kept."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import agreement
from gpuwhy.audit.checksums import some
from gpuwhy.collect import blocks
from gpuwhy.evidence import older
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.manifest import SOURCE
from gpuwhy.evidence.record import Finished
from gpuwhy.files import Json
from gpuwhy.units import counted

_FINDINGS = ("findings", "negligible", "unranked")
_SWAYED_BY_ANY_RULE = ("verdict", "near_roof", "missing", "limits")


def without_rules(explanation: Json, rules: Sequence[str]) -> Json:
    """The part of an explanation that a study's own rules have no say in."""
    if not explanation["kernel"]:
        return explanation
    own = {Path(name).stem for name in rules}
    kernel = {name: value for name, value in explanation["kernel"].items() if name not in _SWAYED_BY_ANY_RULE}
    shipped = {name: [each for each in kernel[name] if each["cause"] not in own] for name in _FINDINGS}
    return explanation | {"kernel": kernel | shipped}


def _withheld_sources(manifest: Json) -> list[str]:
    return [Path(a["path"]).name for a in manifest["artifacts"] if a["stage"] == SOURCE and a["withheld"]]


def lacks_quoted_source(results: Path, manifest: Json) -> bool:
    """The report quotes the source lines that instructions came from."""
    names = [os.fsencode(f'{name}"') for name in _withheld_sources(manifest)]
    code = [a["path"] for a in manifest["artifacts"] if a["stage"] in ("sass", "profile") and not a["withheld"]]
    listings = ((results / path).read_bytes() for path in code if names and path.endswith((".sass", ".json")))
    return any(name in listing for listing in listings for name in names)


def _has_unconverted_metric(results: Path, job: Finished) -> bool:
    first = results / job.folder / blocks.name(1)
    return first.is_file() and older.has_unconverted_metric(files.read_json(first))


def notes(
    results: Path,
    manifest: Json,
    graph: Graph,
    *,
    rules: Sequence[str],
    unkeyed: Sequence[Finished],
    took_selection: bool,
    redrawn: bool,
    unquoted: bool,
) -> Iterator[str]:
    yield "Raw evidence (timings, traces and each check of an answer) is taken as it was recorded: no program was run."
    if rules:
        yield (
            f"The study's own rules ({some(rules)}) are code, and were not run. Their findings, and the sentence "
            "that sums up each kernel, are taken as they are stated."
        )
    if unkeyed:
        yield (
            f"The keys (hashes of settings and sources) of {counted(len(unkeyed), 'measurement')} "
            "could not be worked out, as a secret or a path was "
            f"cleaned from their settings, or their sources can't be told apart: {some([j.name for j in unkeyed])}."
        )
    if unconverted := [job.name for job in graph.at("timing") if _has_unconverted_metric(results, job)]:
        yield f"{older.UNCONVERTED}: {some(unconverted)}."
    if took_selection:
        yield "The choice of launches to profile is taken as it is stated."
    if withheld := _withheld_sources(manifest):
        quoted = " The report quotes from them, so only its verdicts and measured results are held to the evidence."
        yield f"These sources are withheld, and known by their checksums alone: {some(withheld)}.{quoted * unquoted}"
    kept = {artifact["sha256"] for artifact in manifest["artifacts"] if artifact["stage"] == SOURCE}
    sources = [each for job in graph.jobs.values() for each in job.record["sources"].items()]
    if large := [name for name, sha256 in sources if sha256 not in kept]:
        yield f"These sources were not kept, and are known by their checksums alone: {some(large)}."
    if unlisted := agreement.unlisted_attempts(manifest):
        yield f"Earlier attempts at these measurements were removed from the results: {some(unlisted)}."
    if redrawn:
        yield "Another plotting library, or other settings, drew the figures, so a difference in one is no failure."
