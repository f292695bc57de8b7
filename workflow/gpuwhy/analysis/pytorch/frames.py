"""Whose code each Python frame of a trace is, and which frames are around a moment."""

import re
import sys
from enum import IntEnum
from functools import cached_property

import numpy as np

from gpuwhy.analysis.pytorch.operators import Moments
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Program, per_text

# The profiler names a file relative to its entry of `sys.path`, so only the package's name tells that it is installed.
_LIBRARIES = """accelerate aiter albumentations apex bitsandbytes colossalai composer cupy datasets deepspeed detectron2
    dgl diffusers fairscale fairseq fastai flash_attn flashinfer gsplat ignite keras kornia liger_kernel lightning
    lightning_fabric mamba_ssm megatron mmcv mmdet mmengine monai nemo numpy open_clip optimum pandas peft PIL
    pytorch_lightning ray safetensors scipy sentence_transformers sgl_kernel sglang sklearn tensordict tensorrt_llm timm
    tokenizers torch_geometric torchao torchaudio torchdata torchmetrics torchrec torchrl torchtitan torchtune
    torchvision transformer_engine transformers trl ultralytics unsloth vllm wandb webdataset whisper xformers"""
_LIBRARY = re.compile(rf"(site|dist)-packages/|^({'|'.join(_LIBRARIES.split())})/")
_GENERATION = "transformers/generation/utils.py"
_RESUMED = re.compile(r"^torch_dynamo_resume_in_(.+)_at_\d+$")  # the rest of a function, after a break in its graph
_MACHINERY = re.compile(
    rf"""(^|/)(torch|functorch|triton|einops|tqdm|IPython|ipykernel|_pytest|pluggy|gpuwhy/harness|torchinductor_[^/]*)/
    |(^|/)c[a-z2-7]{{51}}\.py$  # what Inductor writes, wherever its cache is
    |^<(?!ipython|stdin)|^(.*/lib/python[\d.]+/)?({"|".join(sorted(sys.stdlib_module_names))})(/|\.py$)""",
    re.VERBOSE,
)


class Owner(IntEnum):
    MACHINERY = 0  # PyTorch, Python, and code that they generate
    LIBRARY = 1
    USER = 2


def owner(file: str) -> Owner:
    if not file or _MACHINERY.search(file := file.replace("\\", "/")):
        return Owner.MACHINERY
    return Owner.LIBRARY if _LIBRARY.search(file) else Owner.USER


class Frames:
    """`is_marked` is for a study's own trace, which says of each frame whether it is the user's."""

    def __init__(self, program: Program, is_marked: bool = False) -> None:
        self._operators, self.table, self.texts = program
        self.nesting = Nesting(self.table)
        marked = np.where(self.table["library"], Owner.LIBRARY, Owner.USER) * (self.table["module"] == 0)
        self.owner = marked if is_marked else np.minimum(marked, per_text(self.texts, self.table["file"], owner))

    @cached_property
    def user(self) -> Ints:
        """For each frame, the innermost of the user's that is it or holds it."""
        return self.nesting.nearest(self.owner == Owner.USER)

    @cached_property
    def inner(self) -> Ints:
        """Likewise, of the user's or a library's."""
        return self.nesting.nearest(self.owner > Owner.MACHINERY)

    @cached_property
    def generates(self) -> bool:
        """Whether Hugging Face's generation loop is among the frames."""
        files = (self.texts[code].replace("\\", "/") for code in np.unique(self.table["file"]).tolist())
        return any(file.endswith(_GENERATION) for file in files)

    def origins(self, moments: Moments, operator: Ints) -> Moments:
        """A moment of a backward pass stands for the start of its forward operator. `operator` is the innermost."""
        forward = pick(self._operators["forward"], operator, UNKNOWN)
        thread = pick(self._operators["thread"], forward, moments.thread)
        return Moments(moments.process, thread, pick(self._operators["start"], forward, moments.time))

    def around(self, moments: Moments, main_thread: Ints | None = None) -> Ints:
        """The innermost frame. Autograd's threads run no Python: they work for the frame that waits in `backward()`."""
        frame, (process, thread, time) = self.nesting.innermost(*moments), moments
        if main_thread is None:  # the one that ran the forward pass
            forward = self._operators["forward"]
            processes, threads = (self._operators[key][forward[forward >= 0]] for key in ("process", "thread"))
            main_thread = pick(threads, ordering.matching((), processes, (), process), thread)
        bare = np.flatnonzero((pick(self.user, frame, UNKNOWN) < 0) & (main_thread != thread))
        waiting = self.nesting.innermost(process[bare], main_thread[bare], time[bare])
        frame[bare] = np.where(pick(self.inner, waiting, UNKNOWN) >= 0, waiting, frame[bare])
        return frame

    def label(self, row: int) -> str:
        function, file, line = (int(self.table[key][row]) for key in ("function", "file", "line"))
        name = _RESUMED.sub(r"\1", self.texts[function])
        return f"{self.texts[file].rpartition('-packages/')[2]}:{line} ({name})"
