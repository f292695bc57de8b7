"""A page's scripts, and the policy that lets those run and nothing else."""

import base64
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gpuwhy.errors import GpuwhyError

_OWN = Path(__file__).with_name("templates")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
# All that depends on Bokeh's version: its script, and that script's hash, which is the first of two.
LIBRARY = re.compile(r"""<script id="bokeh">.*?</script>|'sha256-[^']*'(?= 'sha256-)""", re.DOTALL)


@dataclass(frozen=True)
class Scripts:
    tags: str
    policy: str


@cache
def of_page(*, has_charts: bool) -> Scripts:
    own = "".join((_OWN / name).read_text("utf-8") for name in ("page.js", *["charts.js"] * has_charts))
    scripts = {"bokeh": _bokeh(), "gpuwhy": own} if has_charts else {"gpuwhy": own}
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts.values())
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    tags = "\n".join(f'<script id="{name}">{text}</script>' for name, text in scripts.items())
    return Scripts(tags, f"{_POLICY}; script-src {allowed}")


def _bokeh() -> str:
    """As its package ships it. Importing the package would take longer than writing the page."""
    if (spec := find_spec("bokeh")) is None or spec.origin is None:
        raise GpuwhyError("the package bokeh, which draws a page's charts, is missing; install gpuwhy again")
    folder = Path(spec.origin).parent / "server/static/js"
    return "\n".join((folder / name).read_text("utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js"))
