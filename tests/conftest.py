import importlib.util
import lzma
import os
import sys

import kernel_accuracy
import pytest
from gpuwhy import bundled
from gpuwhy.evidence import manifest
from gpuwhy.startup import collect_less
from gpuwhy.toolchain import locks, process, tools
from support import once
from support.project import SHARED_TRACES

collect_less()  # a worker holds every library at once, so each full collection is slow
# Idle threads of NumPy and PyTorch spin for a while, on a core that another worker needs. These put them to sleep.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")
os.environ.pop("PYTEST_XDIST_TESTRUNUID", None)  # it looks like a token, so each job would load the secret scanner
process.run = once.reading_once(process.run)
manifest.parse = once.for_each_input(manifest.parse)  # its schema is slow to check


def pytest_collection_modifyitems(items):
    """The short files come last, so that no worker is left alone with a long one."""
    last = ("analysis", "claims", "formats", "study")
    items.sort(key=lambda item: last.index(folder) if (folder := item.path.parent.name) in last else -1)


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """Studies on one machine take turns, and the tests' workers need not."""
    os.environ[locks.FOLDER_VARIABLE] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(scope="session")
def ncu_sample():
    """One of the reports that come with Nsight Compute: one launch, of 12,288 blocks of 256 threads."""
    name = "extras/samples/uncoalescedGlobalAccesses/addConstDouble.ncu-rep"
    found = [home / name for home in tools.nsight_compute_homes() if (home / name).exists()]
    assert found, "run `gpuwhy tools install ncu`"
    return found[0]


@pytest.fixture(scope="session")
def replayed_once():
    """Gives the results of a shipped study, replayed through a stage. The workers share them, so change only a copy."""

    def replayed(study, through):
        return once.made(f"{study}-{through}", lambda folder: kernel_accuracy.replay(study, folder, through)) / study

    return replayed


@pytest.fixture(scope="session")
def kernel_studies(replayed_once):
    """By name, the results of each kernel study, replayed as far as its claims."""
    return {study: replayed_once(study, "claims") for study in kernel_accuracy.STUDIES}


@pytest.fixture(scope="session")
def torch_python():
    """The path of an interpreter that has PyTorch, NumPy and nvtx. It need not have gpuwhy."""
    if (bundled.ROOT / ".venv/.torch").exists():
        return str(bundled.ROOT / ".venv/torch/bin/python")
    assert importlib.util.find_spec("torch"), "run `make .venv/.torch`"
    return sys.executable


@pytest.fixture(scope="session")
def real_trace(tmp_path_factory):
    """Gives the path of a real profiler file, unpacked. These files are not part of the repository."""
    if not SHARED_TRACES.is_dir():
        pytest.skip("the collection of real traces is not beside this checkout")
    folder = tmp_path_factory.mktemp("traces")

    def find(name):
        if (SHARED_TRACES / name).exists():
            return SHARED_TRACES / name
        unpacked = folder / name.replace("/", "-")
        if not unpacked.exists():
            unpacked.write_bytes(lzma.decompress((SHARED_TRACES / f"{name}.xz").read_bytes()))
        return unpacked

    return find
