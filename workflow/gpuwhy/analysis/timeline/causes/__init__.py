"""One module a cause, named after it. Each defines `CAUSE`; docs/rules.md has an example."""

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuwhy.analysis.timeline.cause import Cause

# The modules are listed, not imported, so that checking a study file loads no analysis.
NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))


@cache
def load() -> dict[str, "Cause"]:
    """By name, from the broadest cause to the narrowest."""
    found = {name: importlib.import_module(f"{__name__}.{name}").CAUSE for name in NAMES}
    return dict(sorted(found.items(), key=lambda item: item[1].precedence))
