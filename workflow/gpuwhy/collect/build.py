"""The build stage: compile the study's CUDA sources, or run its build command, and keep the binaries."""

import os
import shutil
import tempfile
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.collect import environment
from gpuwhy.collect.build_folder import building
from gpuwhy.collect.context import Context
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.model import Build, Subject
from gpuwhy.toolchain import gpu, machine, nvrtc, process, tools

HARNESS_INCLUDE = bundled.PACKAGE / "harness" / "include"


def build(context: Context, subject: Subject) -> None:
    settings, compiler, flags = subject.build, None, []
    if settings and settings.command:
        _run_command(context, subject, settings)
        context.attempt.tools |= {tool.name: tool.version for tool in [tools.find("nvcc")] if tool}
    elif settings:
        present = gpu.find()
        arch = settings.arch or (present and present.arch)
        if not arch:
            raise GpuwhyError(f"{context.study.path}: there is no GPU to compile for; set `arch` in the build")
        needs_nvcc = settings.compiler == "nvcc" or settings.executable
        compiler = "nvcc" if needs_nvcc or (settings.compiler == "auto" and _prefers_nvcc()) else "nvrtc"
        flags = (_nvcc if compiler == "nvcc" else _nvrtc)(context, subject, settings, arch)
    cleaned = [context.attempt.scrubber.text(flag) for flag in flags]
    version = context.attempt.tools.get(compiler or "")
    context.attempt.write_json("build.json", {"compiler": compiler, "version": version, "flags": cleaned})


def _prefers_nvcc() -> bool:
    """One that doesn't fit gives way to an NVRTC that does. Where there is none, nvcc's fault is the one to tell."""
    found = tools.for_gpu("nvcc")
    return found is not None and not (found.fault and tools.why_not("nvrtc") is None)


def _run(context: Context, subject: Subject, argv: list[str], env: dict[str, str]) -> None:
    finished = process.run_kept(
        argv, cwd=context.folder(subject), env=os.environ | env, timeout_s=context.study.timeout_s
    )
    context.attempt.ran(argv, finished.text)
    if finished.fault:
        raise GpuwhyError(f'{context.study.path}: the build of "{subject.variant}" {finished.fault}')


def _run_command(context: Context, subject: Subject, settings: Build) -> None:
    outputs = [context.folder(subject) / name for name in settings.outputs]
    with building(context, context.folder(subject), outputs):
        argv = [machine.installed(context.study, subject, settings.command[0]), *settings.command[1:]]
        # B makes make remake it all, since the flags may differ from the last variant's.
        env = {"MAKEFLAGS": "B", "GPUWHY_INCLUDE": str(HARNESS_INCLUDE), **environment.own(context, subject)}
        _run(context, subject, argv, env)
        if lacking := next((output.name for output in outputs if not output.is_file()), None):
            raise GpuwhyError(f"{context.study.path}: the build command did not write {lacking}; check `outputs`")
    for output in outputs:
        shutil.copy(output, context.attempt.private(f"bin/{output.name}"))


def _nvcc(context: Context, subject: Subject, settings: Build, arch: str) -> list[str]:
    found = tools.for_gpu("nvcc")
    if found is None or found.fault:
        raise GpuwhyError(f"{context.study.path}: this build needs nvcc: {tools.why_not('nvcc')}")
    context.attempt.tools["nvcc"] = found.version
    flags = ["-O3", "-lineinfo", f"-arch={arch}", "-Xptxas=-v", f"-I{HARNESS_INCLUDE}", *settings.flags]
    targets = {f"{Path(source).stem}.cubin": ["-cubin", source] for source in settings.cuda}
    for name, inputs in ({settings.executable: list(settings.cuda)} if settings.executable else targets).items():
        output = context.attempt.private(f"bin/{name}").absolute()
        # An executable holds its own PTX. A cubin's is among the compiler's intermediate files.
        steps = Path(tempfile.mkdtemp(dir=context.scratch))
        keep = [] if settings.executable else ["--keep", f"--keep-dir={steps}"]
        _run(context, subject, [str(found.path), *inputs, *flags, *keep, "-o", str(output)], {})
        if ptx := min(steps.glob("*.ptx"), default=None):
            shutil.move(ptx, context.attempt.private(f"bin/{output.stem}.ptx"))
    return flags


def _nvrtc(context: Context, subject: Subject, settings: Build, arch: str) -> list[str]:
    if (found := tools.for_gpu("nvrtc")) and found.fault:
        raise GpuwhyError(f"{context.study.path}: this build needs a compiler: {tools.why_not('nvrtc')}")
    flags = ["-lineinfo", f"-arch={arch}", *settings.flags]  # NVRTC optimises unless it is told not to
    # It has no working folder of its own, so a relative include folder is made absolute.
    options = [f"-I{context.folder(subject) / flag[2:]}" if flag.startswith("-I") else flag for flag in flags]
    for source in settings.cuda:
        cubin, log = nvrtc.compile_cubin(context.folder(subject) / source, options)
        context.attempt.ran(["nvrtc", source, *flags], log)
        if not cubin:
            errors = [line for line in log.splitlines() if "error" in line][:3]
            raise GpuwhyError(f'{context.study.path}: the build of "{subject.variant}" failed: {" ".join(errors)}')
        context.attempt.private(f"bin/{Path(source).stem}.cubin").write_bytes(cubin)
    context.attempt.tools["nvrtc"] = found.version if found else "unknown"
    return flags
