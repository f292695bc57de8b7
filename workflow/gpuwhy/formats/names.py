"""The names of kernels and CUDA calls.

A kernel goes by its function's name. Where that function only launches a functor, a lambda or a class, its name
says which: `vectorized_elementwise_kernel<add>`. Instances that differ only in sizes, flags or number types share a
name. The same kernel gets the same name from the spellings of nsys, ncu and c++filt.
"""

import re
import zlib
from functools import cache
from typing import NamedTuple

_CALL_SUFFIX = re.compile(r"(_v\d+|_ptsz|_ptds)+$")
_LONGEST = 20_000  # characters that are read of a name; CUTLASS's reach a quarter of this
_MOST_FUNCTORS = 2

_INSTANCE = re.compile(r" \(instance (\d+)\)")  # NVIDIA's spelling of a lambda's number
_LAMBDA = re.compile(r"[{\[]lambda\(\)(#\d+)[}\]]")
# Anonymous namespaces, ABI tags, and what looks like a bracket and is none.
_CLUTTER = re.compile(r"<?unnamed>::|(?<=\w)(?:\[[^\[\]]+\])+|::operator ?(?:<=>|<<=?|>>=?|[<>]=?|->)(?=[ (<])|->")
_CAST = re.compile(r"\(\)(?=[-\w])")
_TOKEN = re.compile(r"#\d+|\b[A-Za-z_]\w*+(?!::\w)|\b\d+")
_MANGLED = re.compile(r"_Z(N?)L?(?=\d)")
_MANGLED_PART = re.compile(r"([BL]?)(\d{1,4})")
# A lambda's number, or a length; or else digits that are no length: a literal, a reference or a built-in type's.
_MANGLED_DIGITS = re.compile(r"Ul\w*?E(\d{0,4})_|L[a-z]n?\d+E|E\d+E|[ST][\dA-Z]{0,2}_|DF\d+|(?:Dv|A)\d+_|(\d{1,4})")

# Template arguments that say how a kernel holds its data or is launched, and not what it does.
_PLUMBING = re.compile(
    r"""(?ix)
    (un)?signed | const | volatile | void | bool | true | false | operator | type | t\d* | [a-z] | __.* | .*_t
    | u?(char|short|int|long|longlong|float|double|half|bfloat|complex|fp|bf)[\dx]* | byte | array | tuple | pair
    | (a|b)?(unary|binary)functor | reduceop | gpu_\w*kernel\w* | .*_internal_kernel | enable_\w+ | wrapped_function
    | .*(traits|polic(y|ies)|params?|config|type|layout|shape|metadata|state|calculator|iterator|accessor|agent)\d*
    | .*(ptr|ref|batched|scaling|outcast|withcast|generatorimpl|arguments|sequence|constant|dtype|enum)
    | (agent|policy|tensoriterator|cublas)\w* | cuda | parallel(for|reduce|scan) | scalar | tensor | float\d_e\w+
    | for_each_f | (unary|binary)_transform_f | .*_tag | always_true_predicate | op_wrapper
    """
)
_FILLER = re.compile(r"(?:^|_)(?:kernel|cuda|impl|functor)(?=_|$|#)|CUDA|Kernel|Impl|Functor|Ops$")
_SAYS_NOTHING = {"kernel", "Kernel", "globalKernel", "run", "launch", "entry"}
_CUTLASS = ("Kernel", "Kernel2", "device_kernel")
_GATHER = re.compile(r"_scatter_gather_internal_kernel (false|0)\b")  # only this flag tells it from a scatter
_TENSILE = re.compile(r"(Cijk_A[a-z]+_B[a-z]+_[^_]+)(?:_\w+?)??(_MT\d+x\d+x\d+)_")


class _Parts(NamedTuple):
    scopes: list[str]
    function: str
    arguments: list[str]  # the names, numbers and lambdas (#2) in its template arguments, with no namespaces


def call_name(name: str) -> str:
    """`cudaMemcpyAsync_ptsz_v7000` is `cudaMemcpyAsync`."""
    return _CALL_SUFFIX.sub("", name)


def is_mangled(name: str) -> bool:
    return _MANGLED.match(name) is not None


def function_name(name: str) -> str:
    """A kernel's function alone, with no return type, namespace, template arguments or parameters."""
    return _parts(name).function


@cache
def kernel_name(name: str) -> str:
    """The short name that a kernel is shown and summed under, from its mangled or demangled one."""
    if tensile := _TENSILE.match(name):
        return f"{tensile[1]}{tensile[2]}_{_digest([name])}"
    scopes, function, arguments = _parts(name)
    # PyTorch's lambdas are numbered by the data type that they are for.
    functors = _functors(arguments, numbered="at::" not in name and "TensorIterator" not in name)
    if functors and function in _CUTLASS and "cutlass" in name:
        return functors[0] if functors[0].startswith("cutlass") else f"cutlass_{functors[0]}_{_digest(arguments)}"
    if _GATHER.search(" ".join(arguments)):
        functors = ["gather"]
    if function in _SAYS_NOTHING:
        function = "::".join([*[scope for scope in scopes if scope not in ("impl", "detail")][-1:], function])
    shown = [_FILLER.sub("", functor).strip("_") or functor for functor in functors[:_MOST_FUNCTORS]]
    shown += [_digest(functors)] * (len(functors) > _MOST_FUNCTORS)
    return f"{function}<{','.join(shown)}>" if shown else function


def is_called(name: str, wanted: str | None) -> bool:
    """Whether a user who wrote `wanted` means this `kernel_name`. A function's name means all that it launches."""
    return wanted in (None, name, function_name(name)) or (wanted in _CUTLASS and name.startswith("cutlass"))


def is_collective(name: str) -> bool:
    """Whether a kernel belongs to a library of collectives, and so waits for its peers on other GPUs."""
    return function_name(name).lower().startswith(("nccl", "rccl", "nvshmem"))


def _functors(arguments: list[str], numbered: bool) -> list[str]:
    found: list[str] = []
    for token in arguments:
        if token.startswith("#"):
            if found and numbered and token != "#1":
                found[-1] += token
        elif not token.isdigit() and not _PLUMBING.fullmatch(token):
            found.append(token)
    return list(dict.fromkeys(found))


def _digest(tokens: list[str]) -> str:
    """Stands for what a short name leaves out."""
    same = {"true": "1", "false": "0", "const": ""}
    return f"{zlib.crc32(' '.join(filter(None, (same.get(t, t) for t in tokens))).encode(errors='replace')) >> 12:05x}"


@cache
def _parts(name: str) -> _Parts:
    if name.startswith("["):  # a copy or a memset
        return _Parts([], name, [])
    parts = _of_mangled(name[:_LONGEST]) if is_mangled(name) else _of_demangled(name[:_LONGEST])
    return parts if parts.function else _Parts([], name, [])


def _of_demangled(name: str) -> _Parts:
    """Read from the right, since a return type may hold a `>` that closes nothing."""
    text = _emptied(_INSTANCE.sub(r"#\1", name.replace("(anonymous namespace)::", "")))
    text = _CAST.sub("", _CLUTTER.sub("", _LAMBDA.sub(r"\1", text)))
    head = text[: text.rindex("()")] if "()" in text else text
    start, depth = len(head), 0
    if head.endswith(">"):
        for start in reversed(range(len(head))):
            if not (depth := depth + (head[start] == ">") - (head[start] == "<")):
                break
    before = head[:start]
    if depth or "<" in before.rpartition("> ")[2].rpartition("::type ")[2]:  # the name was cut short
        before, _, rest = text.rpartition("::type ")[2].partition("<")
        head, start = rest, 0
    *scopes, function = (before.split() or [""])[-1].split("::")
    return _Parts(scopes, function, _TOKEN.findall(head[start:]))


def _emptied(text: str) -> str:
    """With nothing between parentheses: that is a parameter, a cast or an expression."""
    depth, kept = 0, []
    for piece in re.split(r"([()])", text):
        if not depth:
            kept.append("()" if piece == "(" else piece)
        depth = max(depth + (piece == "(") - (piece == ")"), 0)
    return "".join(kept)


def _of_mangled(name: str) -> _Parts:
    """It lists its scopes and then the function, each after its length. B marks an ABI tag, and I arguments."""
    nested, scoped, arguments = name.startswith("_ZN"), list[str](), list[str]()
    at = 3 if nested else 2
    while (nested or not scoped) and (part := _MANGLED_PART.match(name, at)):
        at = part.end() + int(part[2])
        if part[1] != "B" and not name.startswith("_GLOBAL__N", part.end()):
            scoped.append(name[part.end() : at])
    # The arguments end where the return type begins, and a kernel's is void.
    end = max(name.find("Ev", at), name.rfind("EEv", at)) if name.startswith("I", at) else 0
    word_end = -1
    while found := _MANGLED_DIGITS.search(name, at, end if end >= 0 else len(name)):
        at = found.end()
        if found[2]:
            if found.start() == word_end:  # the word before was this one's namespace
                arguments.pop()
            word_end = at = at + int(found[2])
            arguments.append(name[found.end() : at])
        elif found[1] is not None:
            arguments.append(f"#{int(found[1] or -1) + 2}")
        elif found[0][0] in "LE":
            arguments += re.findall(r"\d+", found[0])
    return _Parts(scoped[:-1], "".join(scoped[-1:]), arguments)
