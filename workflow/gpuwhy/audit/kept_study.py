"""The study file as the results keep it: cleaned of secrets and paths, and with no folder around it."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.audit.values import leaves
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import older
from gpuwhy.evidence.scrub import PLACEHOLDER, Scrubber, could_be
from gpuwhy.evidence.secrets.known import Known
from gpuwhy.files import Json
from gpuwhy.study import document
from gpuwhy.study.model import Study
from gpuwhy.study.resolve import resolve

_NAME_A_VARIANT = ("baseline", "treatment", "regression", "control", "variant", "variants")
_LONG_PATH = re.compile(r"(?:<path>|(?<![\w.>/}~-])/[\w.@+-]+)(?:/[\w.@+-]+)*/([\w.@+-]+)")


@dataclass(frozen=True)
class KeptStudy:
    text: str
    study: Study  # without its own rules
    rules: list[str]
    restored: dict[str, str]  # by the value that the jobs' records show, what the kept file has in its place


def read(results: Path, manifest: Json, scratch: Path) -> KeptStudy:
    """`scratch` is an empty folder, which stands in for the study's."""
    kept = results / (manifests.study_file(manifest) or "")
    text = files.head(kept, document.MOST_BYTES + 1).decode(errors="replace")
    files.write_text(scratch / kept.name, older.study_text(text, manifest))
    parsed = document.read(scratch / kept.name)
    labels = _Labels(list(parsed.data["variants"]), manifest, files.read_json(results / "claims.json"))
    data = labels.restore({name: value for name, value in parsed.data.items() if name != "rules"})
    study = resolve(data, parsed.path)
    return KeptStudy(text, study, parsed.data.get("rules", []), labels.restored)


class _Labels:
    """Variants and cases name the evidence, so one that cleaning changed is taken back from the jobs' records."""

    def __init__(self, variants: list[str], manifest: Json, outcome: Json) -> None:
        self.restored: dict[str, str] = {}
        gates = [job for job in manifest["jobs"] if job["stage"] == "gate"]
        self._variants = dict(zip(variants, self._each(variants, (gate["variant"] for gate in gates)), strict=True))
        self._cases = [gate["case"] for gate in gates]
        self._claimed = {row["id"]: row for kind in ("claims", "capacities") for row in outcome.get(kind, ())}

    def restore(self, settings: Any) -> Any:
        if isinstance(settings, list):
            return [self.restore(item) for item in settings]
        return {name: self._of(name, settings) for name in settings} if isinstance(settings, dict) else settings

    def _of(self, name: str, settings: Json) -> Any:
        value = settings[name]
        if name in ("params", "env"):
            return value
        if name == "variants" and isinstance(value, dict):
            return {self._variants[variant]: self.restore(own) for variant, own in value.items()}
        if name in _NAME_A_VARIANT and isinstance(value, list):
            return [self._variants.get(variant, variant) for variant in value]
        if name in _NAME_A_VARIANT:
            return self._variants.get(value, value)
        if name in ("claims", "capacity"):
            return [_as_judged(claim, list(leaves(self._claimed.get(claim["id"])))) for claim in self.restore(value)]
        if name == "case" and isinstance(value, dict):
            label = self._claimed.get(settings.get("id"), {}).get("case", "")
            return {key: self._each([item], _values(key, [label]))[0] for key, item in value.items()}
        if name == "cases" and isinstance(value, dict):
            return {key: self._each(items, _values(key, self._cases)) for key, items in value.items()}
        if name == "cases" and isinstance(value, list):
            return list(self._points(value))
        return self.restore(value)

    def _points(self, points: Sequence[Json]) -> Iterator[Json]:
        left = list(dict.fromkeys(self._cases))
        for point in points:
            cleaned = {key: item for key, item in point.items() if isinstance(item, str) and PLACEHOLDER.search(item)}
            for label in left if cleaned else ():
                if all(any(could_be(each, item) for each in _values(key, [label])) for key, item in cleaned.items()):
                    point = point | {key: self._each([item], _values(key, [label]))[0] for key, item in cleaned.items()}
                    left.remove(label)
                    break
            yield point

    def _each(self, values: Iterable[Any], known: Iterable[str]) -> list[Any]:
        """Several values may have been cleaned into one text. The records have them in the study's order."""
        given = list(values)
        left = [each for each in dict.fromkeys(known) if each not in given]
        for position, value in enumerate(given):
            if isinstance(value, str) and (found := next((each for each in left if could_be(each, value)), None)):
                left.remove(found)
                self.restored[found], given[position] = value, found
        return given


def _as_judged(written: Any, shown: list[Any]) -> Any:
    """A measurement's record holds a digest of each claim as it was written, and claims.json shows its words."""
    if isinstance(written, dict):
        return {name: _as_judged(value, shown) for name, value in written.items()}
    if isinstance(written, list):
        return [_as_judged(value, shown) for value in written]
    is_cut = isinstance(written, str) and written not in shown
    texts = (each for each in shown if isinstance(each, str))
    return next((text for text in texts if could_be(text, written)), written) if is_cut else written


def _values(name: str, labels: Iterable[str]) -> list[str]:
    parts = [part for label in labels for part in label.split(", ")]
    return [part.removeprefix(f"{name}=") for part in parts if part.startswith(f"{name}=")]


class Cleaned(Scrubber):
    """Stands in for the author's scrubber. The verifier's own paths and secrets must play no part."""

    def __init__(self, kept: KeptStudy, page: str) -> None:
        self._kept, self._page = kept, html.unescape(page)
        self.secrets = Known()

    def text(self, text: str) -> str:
        return text

    def command(self, words: Sequence[str]) -> list[str]:
        return list(words)

    def symbol(self, text: str) -> str:
        return text

    def study_file(self, text: str, data: Mapping[str, Any]) -> str:
        return text

    def study(self, study: Study, data: Mapping[str, Any]) -> Study:
        return study

    def paths(self, text: str) -> str:
        for value in sorted(self._kept.restored, key=len, reverse=True):
            text = text.replace(value, self._kept.restored[value])
        # A path may be whole only once parameters are put in, and only the author's machine knew it for one of its own.
        cut = _LONG_PATH.sub(r"<path>/\1", text)
        return cut if cut != text and cut in self._page and text not in self._page else text
