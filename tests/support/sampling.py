"""What the sampler's tests share."""

import json
from pathlib import Path

import jsonschema
from gpuwhy import bundled, files
from gpuwhy.cli.main import main
from support import compiled

FAKE = Path(compiled.__file__).with_name("fake_cupti")
FAR, NEAR, BARRIER, WAIT = range(4)  # the stand-in's stall reasons
LINES = {line.rpartition("// ")[2]: n for n, line in enumerate((FAKE / "stalls.cu").read_text().splitlines(), 1)}
# This launches over 500,000 times a second, and an overhead of 5% lets CUPTI stay up to 15,000.
OFTEN, BUSY = ("--overhead", "5%", "--window", "0.1"), "launch 1 0"


def stalls(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(["stalls", *map(str, arguments)]) == status
    out, said = capsys.readouterr()
    if "--json" not in arguments:
        return out + said
    jsonschema.validate(found := json.loads(out), files.read_json(bundled.SCHEMAS / "stalls.schema.json"))
    return found
