"""The examples in the manual's pages."""

import re

from gpuwhy import bundled

TUTORIAL = bundled.ROOT / "docs/tutorial.md"


def blocks(page):
    """Each block of code, as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_quoted_from(quoted, printed):
    """Figures and line breaks may differ, and a line of `...` stands for lines that are left out."""

    def words(text):
        return " ".join(re.sub(r"\d[\d.,]*", "0", text).split())

    return all(words(part) in words(printed) for part in re.split(r"(?m)^ *\.\.\.$", quoted))
