"""Each command's options, help and examples. docs/commands.md is made from them, by `python docs/reference.py`."""

import argparse
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from gpuwhy import __version__
from gpuwhy.errors import BAD_INPUT
from gpuwhy.stages import STAGES

_WIDTH = 78
_TRACE = "an Nsight Systems report or SQLite export, or a PyTorch profiler trace"
_RESULTS = "a study's results folder, such as results/train, or an archive of one"
_NAME = "the study's name; its results go to results/NAME"


class Command(argparse.ArgumentParser):
    """Its help ends with examples, and a mistake in its use is answered with the first."""

    def __init__(self, *, about: str, examples: list[str], **settings: Any) -> None:
        self.about, self.examples = about, examples
        super().__init__(
            description=textwrap.fill(about, _WIDTH),
            epilog="\n  ".join(["examples:", *examples]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )

    def error(self, message: str) -> NoReturn:
        hint = f"For example: {self.examples[0]}\nSee `{self.prog} --help` for more."
        self.exit(BAD_INPUT, f"{self.prog}: error: {message}\n{hint}\n")


_Adder = Callable[..., Command]


def parser() -> Command:
    return _built()[0]


def commands() -> dict[str, Command]:
    return _built()[1]


def _built() -> tuple[Command, dict[str, Command]]:
    top = Command(
        prog="gpuwhy",
        about="Say why a GPU program is slow, predict what a fix gains, and test that. Each command has a --help.",
        examples=["gpuwhy try -- python train.py", "gpuwhy diagnose trace.json --html page.html", "gpuwhy doctor"],
    )
    top.add_argument("--version", action="version", version=f"gpuwhy {__version__}")
    choices = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str, more: str, *examples: str) -> Command:
        lines = [f"gpuwhy {name} {example}".strip() for example in examples]
        added = choices.add_parser(name, help=summary, about=f"{summary} {more}", examples=lines, allow_abbrev=False)
        added.set_defaults(handler=handler, parser=added)
        return added

    for add in (_try, _diagnose, _studies, _files, _sampling, _results, _set_up, _stage):
        add(command)
    return top, dict(choices.choices)


def _json(command: Command, what: str = "JSON") -> None:
    command.add_argument("--json", action="store_true", help=f"print {what}, and nothing else")


def _program(command: Command, words: str = "your program, as you would start it") -> None:
    command.add_argument("program", metavar="-- COMMAND", nargs=argparse.REMAINDER, help=words)


def _try(command: _Adder) -> None:
    trial = command(
        "try",
        "trial:trial",
        "Speed up a PyTorch script: try each fix in it, and print the lines to change.",
        "The script is not edited. It is started many times, for a few steps each, and the results go to "
        "results/NAME. The exit status is 0 even where a fix is rejected, and 2 if the script fails with no fix.",
        "-- python train.py --lr 0.1",
        "--budget 600 --step generate -- python serve.py",
    )
    add = trial.add_argument
    _program(trial)
    add(
        "--budget",
        metavar="SECONDS",
        type=float,
        help="the most time to take, though the last timing is always finished "
        "(default: 285, or more for a program that is slow to start)",
    )
    add("--step", metavar="FUNCTION", help="a function that is called once in each step, if gpuwhy finds no steps")
    add("--name", help=f"{_NAME} (default: after the script)")
    _json(trial, "claims.json, with the answer under `trial`")


def _diagnose(command: _Adder) -> None:
    diagnose = command(
        "diagnose",
        "traces:diagnose",
        "Say why a trace or a kernel profile is slow, and what each fix would save.",
        "It reads files that you already have, and needs no GPU. For a job of several ranks, give the folder of "
        "their traces, or each trace.",
        "trace.json --html page.html",
        "new.nsys-rep --against old.nsys-rep",
        "traces/  # one trace for each rank",
        "profile.ncu-rep --kernel softmax",
    )
    add = diagnose.add_argument
    add("file", metavar="FILE", type=Path, help=f"{_TRACE}; or an Nsight Compute report or CSV")
    add("others", metavar="FILE", type=Path, nargs="*", help="the other ranks' traces; or give their folder alone")
    add(
        "--range",
        metavar="NAME",
        help="in a trace: look only inside each NVTX range or annotation of this name "
        "(default: the program's steps, or else from the first GPU work to the last)",
    )
    add(
        "--against",
        metavar="OLD",
        type=Path,
        help="compare with this older trace, and split the change by cause, range, operator and kernel",
    )
    add("--step-time", metavar="TIME", help="one step's time with no profiler, such as 12.5ms; tracing slows a step")
    add("--perfetto", metavar="FILE.json", type=Path, help="write the trace for Perfetto, with its critical path")
    add("--kernel", metavar="NAME", help="in a profile: only the launches of this kernel")
    add(
        "--rule",
        metavar="FILE.py",
        type=Path,
        action="append",
        default=[],
        help="in a profile: add a rule of your own; give it once for each rule",
    )
    add("--html", metavar="FILE", type=Path, help="also write a page to open in a browser")
    _json(diagnose)


def _studies(command: _Adder) -> None:
    init = command(
        "init",
        "init:init",
        "Write a study file for your program.",
        "A study file names a program and the variants of it to compare. This one is short, and runs as it stands. "
        "With no command and no template, a small Python program is written too. No file is ever overwritten.",
        "-- python train.py",
        "--template triton",
    )
    add = init.add_argument
    _program(init, "the program to study, as you would start it")
    add("--template", choices=["cupy", "pytorch", "triton", "cpp"], help="start from a small program of this kind")
    add("--device", choices=["cuda", "cpu"], help="a cpu study only times (default: cuda where there is a GPU)")
    add("--name", help=f"{_NAME} (default: after the program or the template)")
    add("-o", "--output", metavar="FILE", type=Path, default=Path("study.yaml"), help="default: %(default)s")

    run = command(
        "run",
        "run:run",
        "Run a study: check, time and trace each variant, and write a report.",
        "The results go to ./results/NAME. Only what an edit affects is redone. To stop after one stage, give its "
        "name after STUDY. With -n or --dry-run, it lists what would be measured, and writes nothing. "
        "Any other option goes to Snakemake.",
        "study.yaml",
        "study.yaml --dry-run",
        "study.yaml timing --cores 4",
        "study.yaml --rerun capture --variant fused",
        "study.yaml --check --threshold 5%",
    )
    add = run.add_argument
    add("study", metavar="STUDY", help="a study file, a folder with a study.yaml, or a shipped study such as pagerank")
    add("--rerun", metavar="STAGE", choices=STAGES, help=f"redo one stage and what follows it: {', '.join(STAGES)}")
    add("--variant", metavar="NAME", help="with --rerun: redo only this variant's jobs")
    add("--check", action="store_true", help="time afresh; exit 1 if a variant is slower, and 3 if that is not clear")
    add("--threshold", metavar="5%", help="with --check: the slowdown that fails (default: the study's margin)")
    add("--wait", metavar="SECONDS", type=float, help="with --check: how long to wait for an idle GPU (default: 120)")
    add("--snakemake-log", action="store_true", help="show Snakemake's own log, as its -p and --verbose do")


def _files(command: _Adder) -> None:
    stats = command(
        "stats",
        "traces:stats",
        "Print a trace's summary tables, as `nsys stats` does.",
        "The reports and their columns have the same names.",
        "trace.sqlite",
        "trace.json --report cuda_gpu_kern_sum --format csv",
    )
    add = stats.add_argument
    add("file", metavar="FILE", type=Path, help=_TRACE)
    add(
        "-r",
        "--report",
        metavar="NAME",
        action="append",
        help="such as cuda_api_sum; for several, repeat it or use commas (default: all)",
    )
    add(
        "-f",
        "--format",
        choices=["table", "csv", "json"],
        default="table",
        help="csv takes one report (default: table)",
    )
    add("--tables", metavar="FOLDER", type=Path, help="also write every event of the trace, as Parquet files")
    _json(stats)

    sass = command(
        "sass",
        "instructions:sass",
        "Say what the compiler made of a kernel.",
        "Are its loads vectorised? Does it spill registers? Does it use the tensor cores? What does its tail cost?",
        "./app --kernel softmax",
        "new.cubin --against old.cubin",
    )
    add = sass.add_argument
    add("file", metavar="FILE", type=Path, help="a cubin, executable, library, saved listing or Nsight Compute report")
    add("--kernel", metavar="NAME", help="such as scale, `scale<4>` or a mangled name (default: all)")
    add("--arch", metavar="sm_90", help="the architecture whose code to read (default: the newest that FILE holds)")
    add("--against", metavar="OLD", type=Path, help="compare with this file's code, by source line")
    add("--against-kernel", metavar="NAME", help="compare with this kernel, of OLD or else of FILE")
    add("--listing", action="store_true", help="also show each instruction, under its source line")
    add("--ptx", action="store_true", help="also show the kernel's PTX")
    add("--html", metavar="FILE", type=Path, help="also write a page to open in a browser")
    _json(sass)


def _sampling(command: _Adder) -> None:
    sample = command(
        "sample",
        "sample:sample",
        "Run a CUDA program, and sample which instructions its warps are at.",
        "The program needs no change, and the exit status is its own. `gpuwhy stalls` reads the samples.",
        "-o samples/app -- ./app",
        "--mode always -- python train.py",
    )
    add = sample.add_argument
    _program(sample)
    add("-o", "--output", metavar="DIR", type=Path, help="where the samples go (default: a new folder in ./samples)")
    add(
        "--mode",
        choices=["windows", "always", "serialised", "range"],
        default="windows",
        help="when to sample: `windows` in short bursts (the default), `always`, `serialised` always but with one "
        "kernel running at a time, or `range` from cudaProfilerStart to cudaProfilerStop",
    )
    add(
        "--overhead", metavar="1%", default="1%", help="how much the bursts may slow the program (default: %(default)s)"
    )
    add("--window", metavar="SECONDS", type=float, default=0.5, help="how long a burst lasts (default: %(default)s)")
    add(
        "--slice",
        metavar="SECONDS",
        type=float,
        default=10,
        help="the longest time that one file of samples covers (default: %(default)s)",
    )
    add("--period", metavar="N", type=int, default=18, help="sample every 2^N cycles, 5 to 31 (default: %(default)s)")
    add("--most-disk", metavar="SIZE", default="256M", help="past this, the oldest samples go (default: %(default)s)")

    stalls = command(
        "stalls",
        "stalls:stalls",
        "Say where a sampled program's warps wait, and why.",
        "The program may still be running.",
        "samples/app",
        "samples/app --span=-5m: --kernel softmax",
    )
    add = stalls.add_argument
    add("folder", metavar="DIR", type=Path, help="the folder that `gpuwhy sample` wrote, or is writing")
    add("--span", metavar="FROM:TO", help="only this part of the run: 10m:1h, or --span=-5m: for the last five minutes")
    add("--kernel", metavar="NAME", help="only this kernel's samples")
    add("--against", metavar="OLD", type=Path, help="compare with another run's folder")
    add("--against-span", metavar="FROM:TO", help="compare with this part of OLD, or else of DIR")
    add("--pprof", metavar="FILE.pb.gz", type=Path, help="also write a profile for pprof or Parca")
    _json(stalls)


def _results(command: _Adder) -> None:
    why = command(
        "why",
        "why:why",
        "Show the evidence for a claim, down to its commands and source files.",
        "Each of those files is checked against its checksum.",
        "results/pagerank sync",
    )
    why.add_argument("path", metavar="PATH", type=Path, help=_RESULTS)
    why.add_argument("claim", metavar="CLAIM", help="the claim's `id` in the study file")
    _json(why)

    compare = command(
        "compare",
        "compare:compare",
        "Compare two runs of a study, and exit 1 if the new one is slower.",
        "It also lists what differs in their machines, tools and sources.",
        "last-week.tar.xz results/train",
        "old.tar.xz new.tar.xz --threshold 5% --markdown",
    )
    add = compare.add_argument
    add("old", metavar="OLD", type=Path, help=_RESULTS)
    add("new", metavar="NEW", type=Path, help="the same, of the newer run")
    add("--threshold", metavar="5%", help="the slowdown that fails (default: the margin in OLD's study file)")
    add("--markdown", action="store_true", help="print Markdown, for a pull request")
    _json(compare)

    archive = command(
        "archive",
        "audit:archive_command",
        "Pack a study's results into one file to share.",
        "They are verified first.",
        "results/train -o train.tar.xz",
    )
    add = archive.add_argument
    add("folder", metavar="DIR", type=Path, help="a study's results folder")
    add("-o", "--output", metavar="FILE.tar.xz", type=Path, required=True, help="the file to write (required)")
    add(
        "--with-private",
        action="store_true",
        help="also pack binaries and NVIDIA's own reports, which hold your environment variables",
    )

    verify = command(
        "verify",
        "audit:verify_command",
        "Check that results are unchanged, and follow from their measurements.",
        "It checks each file's checksum, and works out the report again. It needs no GPU.",
        "results/train",
        "train.tar.xz --strict",
    )
    add = verify.add_argument
    add("path", metavar="PATH", type=Path, help=_RESULTS)
    add("--expect", metavar="SHA256", help="fail unless manifest.json has this checksum, which its author published")
    add("--strict", action="store_true", help="fail on any difference, even in results of another version of gpuwhy")
    _json(verify)


def _set_up(command: _Adder) -> None:
    doctor = command(
        "doctor",
        "machine:doctor",
        "Say what works on this machine, and how to mend what doesn't.",
        "Each check is marked `ok`, `NO`, or `?` where such a machine was never tested. It always exits 0.",
        "",
    )
    _json(doctor, "each check's `name`, `works`, `tested`, `detail` and `remedy` as JSON")

    tools = command(
        "tools",
        "machine:tools_command",
        "Install NVIDIA's profilers and tools, with no root.",
        "They come from conda-forge, in the versions that fit the driver and the GPU.",
        "install",
        "install nvcc cupti",
    )
    tools.add_argument("action", choices=["install"], help="fetch those that are missing")
    tools.add_argument(
        "names", metavar="TOOL", nargs="*", help="nsys, ncu, cuobjdump or nvdisasm (default: all four); nvcc or cupti"
    )

    mcp = command(
        "mcp",
        "mcp:mcp",
        "Let a language model read traces and results.",
        "It is an MCP server, on standard input and output.",
        "--root .",
    )
    mcp.add_argument("--root", metavar="DIR", type=Path, default=Path(), help="read only under DIR (default: here)")
    mcp.add_argument("--allow-run", action="store_true", help="also let it run a study, and so any command in one")


def _stage(command: _Adder) -> None:
    stage = command(
        "stage",
        "stage:stage",
        "Run one job of a study, as Snakemake does.",
        "You need it only to debug a job: `snakemake -p` prints each job's whole command, to paste into a shell. "
        "A measurement that is already done is not repeated; use `gpuwhy run --rerun` for that.",
        "build JOB/settings.json --writes JOB/done.json --log JOB/log.txt",
    )
    add = stage.add_argument
    add("name", metavar="STAGE", help="the job's stage, such as timing")
    add("settings", metavar="SETTINGS", type=Path, help="the job's settings.json")
    add("--reads", metavar="FILE", type=Path, nargs="*", default=[], help="files of earlier jobs, in results/NAME/jobs")
    add("--writes", metavar="FILE", type=Path, nargs="*", default=[], help="the job's outputs")
    add("--log", metavar="FILE", type=Path, required=True, help="the job's log (required)")
