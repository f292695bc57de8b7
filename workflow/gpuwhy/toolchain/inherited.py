"""What a program gets from the user's shell, as hashes: variables, the programs on PATH, and a Python's packages."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from pathlib import Path

from gpuwhy import bundled

# Read by libraries, runtimes and compilers, so no file of the program's need name them.
_OF_SPEED = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|BLIS|VECLIB|NUMEXPR|NUMBA|NPY|TBB|RAYON|POLARS|DNNL|ONEDNN|ATEN|TOKENIZERS"
    r"|CUDA|NVIDIA|CUBLAS\w*|CUDNN|CUFFT|CUSPARSE\w*|CUTENSOR|CUTLASS|CUPY|NCCL|NVSHMEM|NVTE|NVCC|UCX|GLOO|OMPI_MCA"
    r"|PYTORCH|TORCH[A-Z]*|TRITON|XLA|JAX|TF|VLLM|SGLANG|ACCELERATE|FLASH_ATTENTION|FLASHINFER|JULIA"
    r"|MALLOC|TCMALLOC|MIMALLOC|PYTHON)_\w+"
    r"|PYTHON(OPTIMIZE|MALLOC|DEVMODE|TRACEMALLOC|ASYNCIODEBUG|HASHSEED|PATH|HOME|NOUSERSITE|DONTWRITEBYTECODE)"
    r"|LD_(PRELOAD|LIBRARY_PATH|BIND_NOW|AUDIT)|GLIBC_TUNABLES|GOMAXPROCS|GOGC|JAVA_TOOL_OPTIONS|NODE_OPTIONS"
    r"|CC|CXX|(C|CXX|CPP|F|LD|NVCC|CUDA|RUST)FLAGS"
)
_A_PLACE = re.compile(r"\w+_(DIR|DIRECTORY|FILE|CACHE_PATH)")  # a library's logs and caches often go to a job's scratch
# These differ between shells or jobs, or hold a credential, so they never count.
_OF_A_SESSION = re.compile(
    r"_|PATH|PWD|OLDPWD|SHLVL|SHELL|HOME|USER|LOGNAME|HOST|HOSTNAME|MAIL|DISPLAY|LINES|COLUMNS|TMP|TEMP|TMPDIR|TEMPDIR"
    r"|PS\d|STY|WINDOW\w*|EDITOR|PAGER|LS_COLORS|\w*TERM(_\w+)?|MASTER_(ADDR|PORT)|NVIDIA_VISIBLE_DEVICES|PYTHON_BASIC_REPL"
    r"|(SLURM\w*|SRUN|SBATCH|PBS|LSB|PMIX?|TORCHELASTIC|SSH|XDG|DBUS|TMUX|VSCODE|JPY|GITHUB|RUNNER|CI|GPUWHY|SNAKEMAKE)(_\w+)?"
    r"|(\w+_)?(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?|PROXY|JOB_?ID|PID)(_ID)?",
    re.IGNORECASE,
)
PACKAGE_FOLDERS = ("site-packages", "dist-packages")


@lru_cache(maxsize=1024)  # a sweep asks for each variable's name once a job
def hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def variables() -> dict[str, str]:
    """A hash of each variable that could count."""
    meant = {name: _meant(name, value) for name, value in os.environ.items() if not _OF_A_SESSION.fullmatch(name)}
    return {name: hashed(value) for name, value in meant.items() if value is not None}


def that_count(found: Mapping[str, str], words: Collection[str], overridden: Collection[str]) -> dict[str, str]:
    """`words` are those of the program's own files, hashed."""
    counting = (name for name in found if name not in overridden and (_of_speed(name) or hashed(name) in words))
    return {name: found[name] for name in counting}


@cache
def _of_speed(name: str) -> bool:
    return bool(_OF_SPEED.fullmatch(name)) and not _A_PLACE.fullmatch(name)


def installed(name: str) -> str | None:
    """Which packages a folder of them has, or which program a bare name finds on PATH. None where there is none."""
    if "/" in name:
        packages = sorted(each.name for each in Path(name).glob("*.dist-info") if not each.name.startswith("gpuwhy-"))
        return hashed(" ".join(packages)) if packages else None
    found = shutil.which(name)
    return hashed(f"{Path(found).parent.resolve()} {Path(found).resolve()}") if found else None


def _meant(name: str, value: str) -> str | None:
    if name == "CUDA_VISIBLE_DEVICES":  # Slurm gives each job other cards, and their model is in the fingerprint
        return "+" * len([device for device in value.split(",") if device.strip() not in ("", "-1")]) or None
    if name.endswith("PATH"):  # a nested shell adds the same folders again, and gpuwhy's own is not the program's
        folders = dict.fromkeys(each for each in value.split(os.pathsep) if each != str(bundled.PACKAGE.parent))
        return os.pathsep.join(folders) or None
    return value
