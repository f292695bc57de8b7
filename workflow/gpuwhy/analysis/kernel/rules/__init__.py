"""One module a kernel cause. `rule.py` says what each holds."""

import pkgutil

# The modules are listed, not imported, so that checking a study file loads no analysis.
NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.name != "rule")
