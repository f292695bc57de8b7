"""A workload's results, whatever library holds them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Unlikely as a result, and within the range of every integer type.
POISON_INTEGER = 0x5A


def poison(array: Any) -> None:
    """Fill an array with what no right result holds, so that an element left unwritten fails the gate."""
    inexact = "float" in str(array.dtype) or "complex" in str(array.dtype)
    array[...] = float("nan") if inexact else POISON_INTEGER


def save(result: Any, path: Path) -> None:
    """Save a result as named NumPy arrays. A result of None leaves no file."""
    if result is None:
        return
    import numpy as np

    named = result if isinstance(result, Mapping) else {"result": result}
    arrays = {str(name): np.asarray(_on_host(value)) for name, value in named.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise TypeError(f'the result "{name}" is not numeric; return an array, a number, or a dict of them')
    # The prefix keeps a result called "file" from being taken as savez's own argument.
    prefixed: dict[str, Any] = {f"_{name}": array for name, array in arrays.items()}
    np.savez(path, **prefixed)


def load(path: Path) -> dict[str, Any]:
    import numpy as np

    with np.load(path, allow_pickle=False) as saved:
        return {name[1:]: saved[name] for name in saved.files}


def _on_host(value: Any) -> Any:
    if hasattr(value, "detach"):  # PyTorch; NumPy has no bfloat16 or float8
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    return value.get() if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get") else value
