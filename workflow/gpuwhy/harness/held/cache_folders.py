"""Where libraries keep what they have downloaded or compiled. Held back, that work would be done again in each run."""

from __future__ import annotations

import os
from collections.abc import Mapping

_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_ASSETS_CACHE"),
    *("HF_XET_CACHE", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME", "TIKTOKEN_CACHE_DIR"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH"),
    *("TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"),
    *("MPLCONFIGDIR", "PYTHONPYCACHEPREFIX", "CCACHE_DIR", "UV_CACHE_DIR"),
)
# Any of these may be a link to a larger disk.
_IN_XDG_CACHE = ("huggingface", "huggingface/hub", "huggingface/datasets", "torch", "torch_extensions", "matplotlib")


def caches(env: Mapping[str, str], folder: str) -> list[str]:
    """For a program that runs in `folder` with `env`. They need not exist. None of them contains `folder` or HOME."""
    home = env.get("HOME") or os.path.expanduser("~")
    xdg = env.get("XDG_CACHE_HOME") or "~/.cache"
    named = [xdg, "~/.cache", "~/.nv", "~/.cupy", f"{env.get('TRITON_HOME') or '~'}/.triton"]
    named += [f"{xdg}/{name}" for name in _IN_XDG_CACHE] + [env[name] for name in _VARIABLES if env.get(name)]
    expanded = (home + path[1:] if f"{path}/".startswith("~/") else path for path in named)
    found = {os.path.realpath(os.path.join(folder, path)) for path in expanded}
    found = {path for path in found if not any(_contains(path, os.path.realpath(own)) for own in (folder, home))}
    return sorted(path for path in found if not any(_contains(other, path) for other in found - {path}))


def _contains(folder: str, path: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
