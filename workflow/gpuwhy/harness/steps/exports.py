"""Lines by which a model is exported without its fixes. A tracer refuses compiled code, and would record autocast."""

from __future__ import annotations

from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.naming import wrap_forward

_EXPORTS = r"\b(jit\.trace\w*|onnx\.export|to_onnx|to_torchscript|add_graph)\(|\btorch\.export\b"
_LINES = [
    "for part in {model}.modules():",
    '    if hasattr(vars(part).get("forward"), "__func__"):',
    "        part.forward = unless_exported(part.forward.__func__).__get__(part)",
]
_HELPER = """\
def unless_exported(forward):
    @functools.wraps(forward, updated=())
    def call(module, /, *args, **kwargs):
        is_exported = torch.jit.is_tracing() or torch.onnx.is_in_onnx_export(){}
        return (type(module).forward if is_exported else forward)(module, *args, **kwargs)

    return call"""


def helper(torch: Any) -> str:
    return _HELPER.format(" or torch.compiler.is_exporting()" * hasattr(torch.compiler, "is_exporting"))


def lines(of_fixes: list[str]) -> list[str]:
    """To follow those of the fixes."""
    return _LINES if wrap_forward(of_fixes) and places.anywhere(_EXPORTS) else []
