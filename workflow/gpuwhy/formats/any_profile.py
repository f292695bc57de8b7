"""Open a kernel profile of any kind that gpuwhy reads. The kind is told by content."""

import re
from pathlib import Path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import ncu_rep
from gpuwhy.formats.profile import Launch

_REPORT = b"NVR\0"
_EXTRACT = re.compile(rb'\s*\{\s*(?:"schema_version":\s*\d+,\s*)?"kernels":\s*\[.*"metrics"', re.DOTALL)
KINDS = "an Nsight Compute report, its CSV, or a study's kernels.json"


def is_profile(path: Path) -> bool:
    if not path.is_file():
        return False
    head = _head(path)
    return head.startswith(_REPORT) or _EXTRACT.match(head) is not None


def read(path: Path) -> list[Launch]:
    if not is_profile(path):
        raise GpuwhyError(f"{path}: not a profile that gpuwhy reads. Give {KINDS}.")
    if _head(path).startswith(_REPORT):
        return ncu_rep.launches(ncu_rep.extract(path, str))
    return ncu_rep.launches(files.read_json(path)["kernels"])


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(65536)
