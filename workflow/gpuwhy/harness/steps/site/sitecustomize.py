"""Python runs this file at start-up, since its folder is first on PYTHONPATH. That interpreter may lack gpuwhy."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

HERE = Path(__file__).resolve().parent

sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != HERE]
try:
    os.open(HERE, os.O_RDONLY)  # it stays open, and so shows from outside that this process has the harness
    package = spec_from_file_location("gpuwhy", HERE.parents[2] / "__init__.py")
    assert package and package.loader
    sys.modules["gpuwhy"] = module_from_spec(package)
    package.loader.exec_module(sys.modules["gpuwhy"])
    importlib.import_module("gpuwhy.harness.steps.start").start()
except Exception as error:  # Python would go on, and the program would then overwrite the user's files.
    print(f"gpuwhy can't run inside {sys.executable}: {error!r}", file=sys.stderr, flush=True)
    os._exit(1)
# This file hides the interpreter's own.
if (hidden := PathFinder.find_spec("sitecustomize")) and hidden.loader:
    hidden.loader.exec_module(module_from_spec(hidden))
