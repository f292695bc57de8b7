"""Write the generated parts of commands.md and study.md, from the parser and the schema: python docs/reference.py"""

import argparse
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path

from gpuwhy.cli.parser import commands
from gpuwhy.files import Json
from gpuwhy.study import schema

PAGES = [Path(__file__).with_name(name) for name in ("commands.md", "study.md")]
PART = re.compile(r"(<!-- generated: (\w+) ?(\S*) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(head)} |"
    yield "|---" * len(head) + "|"
    for row in rows:
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"


def overview(_: str) -> Iterator[str]:
    rows = [(f"[`{name}`](#gpuwhy-{name})", each.about.partition(". ")[0] + ".") for name, each in commands().items()]
    return table(("Command", "What it does"), rows)


def command(name: str) -> Iterator[str]:
    found = commands()[name]
    yield from (found.description or "", "", "```sh", *found.examples, "```", "")
    yield from table(("Argument", "Meaning"), (option(action) for action in found._actions if action.dest != "help"))


def option(action: argparse.Action) -> tuple[str, str]:
    value = str(action.metavar or "|".join(action.choices or ()) or action.dest.upper()) + "..." * (action.nargs == "*")
    words = (action.help or "") % vars(action)
    words = words if words.startswith(("nsys", "csv")) else words[0].upper() + words[1:]
    return f"`{' '.join(filter(None, [', '.join(action.option_strings), value * (action.nargs != 0)]))}`", f"{words}."


def settings(path: str) -> Json:
    """The schema of a setting such as `claims.predict`; of a list, that of its items."""

    def step(node: Json, key: str) -> Json:
        inner = schema.child(node, key)
        return schema.child(inner, 0) if inner.get("type") == "array" else inner

    return reduce(step, filter(None, path.split(".")), schema.load())


def keys(path: str) -> Iterator[str]:
    return listed(node := settings(path), node["properties"])


def listed(node: Json, names: Iterable[str]) -> Iterator[str]:
    def row(name: str) -> tuple[str, str, str]:
        setting = schema.child(node, name)
        default = f"`{json.dumps(setting['default']).strip(chr(34))}`" if "default" in setting else ""
        unsaid = [each for each in setting.get("enum", ()) if each != setting.get("default")]
        is_said = all(f"`{each}`" in setting["description"] for each in unsaid)
        choices = "" if is_said else f" One of {', '.join(f'`{each}`' for each in setting['enum'])}."
        return (
            f"`{name}`",
            "required" if name in node.get("required", ()) else default,
            setting["description"] + choices,
        )

    return table(("Key", "Default", "Meaning"), map(row, names))


def allowed(where: str) -> Iterator[str]:
    """The keys that go only at the top level, only in a variant, or in both."""
    top, variant = settings(""), settings("variants.any")
    ours, theirs = top["properties"], variant["properties"]
    if where == "variant":
        return listed(variant, (name for name in theirs if name not in ours or name == "capture"))
    # A variant's `capture` is a switch, and another setting than the study's.
    return listed(top, (name for name in ours if (name in theirs and name != "capture") == (where == "both")))


def example(path: str) -> Iterator[str]:
    where = tuple(int(key) if key.isdigit() else key for key in path.split(".") if key)
    yield from ("```yaml", schema.example(where), "```")


def current(page: Path) -> str:
    parts = {each.__name__: each for each in (overview, command, keys, allowed, example)}
    text = page.read_text(encoding="utf-8")
    return PART.sub(lambda found: "\n".join([found[1], *parts[found[2]](found[3]), "", found[4]]), text)


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(current(each), encoding="utf-8")
