"""A stand-in for a program with a JIT, whose cache is laid out as Triton's is: `jitting.py NAME [CUBIN...]`.

It "tunes" by storing each cubin, and later loads the last alone. It compiles anew in the mode that $COMPILE_IN names.
"""

import json
import os
import sys
from pathlib import Path

name, *cubins = sys.argv[1:]
cache = Path(os.environ.get("TRITON_CACHE_DIR", "usual-cache"))
entries = [cache / f"{name}-{i}" for i in range(len(cubins) or 1)]
group = entries[-1] / "__grp__k.json"
if group.exists() and (found := Path(json.loads(group.read_text())["child_paths"]["k.cubin"])).exists():
    found.with_name("k_by_its_whole_name.cubin").write_bytes(found.read_bytes())  # as Inductor does
else:
    for i, entry in enumerate(entries):
        entry.mkdir(parents=True, exist_ok=True)
        (entry / "k.cubin").write_bytes(Path(cubins[i]).read_bytes() if cubins else os.urandom(8))
    group.write_text(json.dumps({"child_paths": {"k.cubin": str(entries[-1] / "k.cubin")}}))
if os.environ.get("COMPILE_IN") == os.environ["GPUWHY_MODE"]:
    (entries[0] / "k.autotune.json").write_text("{}")
print(42)
