"""Start the harness under any interpreter: `python launch.py FILE CLASS`.

That interpreter may lack gpuwhy. Putting our site-packages on its path would shadow its own
libraries, so this script loads the one package by its location.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    harness = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != harness]
    spec = importlib.util.spec_from_file_location("gpuwhy", harness.parent / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["gpuwhy"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gpuwhy"])

    from gpuwhy.harness.runner import main

    main(*sys.argv[1:])
