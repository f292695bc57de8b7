"""The command line. Each command's module is imported only when that command runs, so `--help` is quick."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuwhy import __version__, scratch
from gpuwhy.errors import BAD_INPUT, DONE, INTERRUPTED, GpuwhyError, reporting_lack_of_memory
from gpuwhy.messages import allow_any_locale, say_error
from gpuwhy.stages import STAGES
from gpuwhy.startup import collect_less


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="gpuwhy", description="Say why a GPU program is slow, and prove it.")
    top.add_argument("--version", action="version", version=f"gpuwhy {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str, json: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(handler=handler)
        if json:
            added.add_argument("--json", action="store_true", help="print JSON, and nothing else")
        return added

    trial = command(
        "try",
        "trial:trial",
        "Speed up an unchanged PyTorch program: try each fix in it, and prove the gain.",
        json=True,
    )
    trial.epilog = "For example: gpuwhy try -- python train.py --lr 0.1"
    trial.add_argument("--budget", metavar="SECONDS", type=float, help="the most time to take (default: 285)")
    trial.add_argument("--step", metavar="FUNCTION", help="one that is called once in each step, if they are not found")
    trial.add_argument("--name", help="the study's name, and so its results' folder")
    trial.add_argument("program", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="as you would start it")

    init = command("init", "init:init", "Write a study file for your program.")
    init.add_argument("--template", choices=["cupy", "pytorch", "triton", "cpp"], help="start from a small workload")
    init.add_argument("--device", choices=["cuda", "cpu"], help="default: cuda where there is a GPU, or else cpu")
    init.add_argument("--name", help="the study's name, and so its results' folder")
    init.add_argument(
        "-o", "--output", metavar="FILE", type=Path, default=Path("study.yaml"), help="default: study.yaml"
    )
    init.add_argument("program", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="the program to study")

    run = command(
        "run", "run:run", "Run a study into ./results/NAME. Other options and a stage's name go to Snakemake."
    )
    run.epilog = "With -n or --dry-run, it lists what would be measured, and writes nothing."
    run.add_argument("study", metavar="STUDY", help="a study file, or a shipped study's name")
    run.add_argument(
        "--rerun", metavar="STAGE", choices=STAGES, help=f"redo one stage and what follows it: {', '.join(STAGES)}"
    )
    run.add_argument("--variant", help="with --rerun: only this variant's jobs")
    run.add_argument(
        "--check", action="store_true", help="time afresh; exit 1 on a regression, and 3 where there is no verdict"
    )
    run.add_argument("--threshold", metavar="5%", help="with --check: the slowdown that fails (default: the margin)")
    run.add_argument("--wait", metavar="SECONDS", type=float, help="with --check: for an idle GPU (default: 120)")
    run.add_argument("--snakemake-log", action="store_true", help="show Snakemake's own log")

    stage = command("stage", "stage:stage", "Run one job of a study. Snakemake's rules call this; see `snakemake -p`.")
    stage.add_argument("name", metavar="STAGE")
    stage.add_argument("settings", metavar="SETTINGS", type=Path, help="the job's settings.json")
    stage.add_argument("--reads", metavar="FILE", type=Path, nargs="*", default=[], help="files of earlier jobs")
    stage.add_argument("--writes", metavar="FILE", type=Path, nargs="*", default=[], help="the rule's outputs")
    stage.add_argument("--log", metavar="FILE", type=Path, required=True)

    trace = "an Nsight Systems report or SQLite export, or a PyTorch profiler trace"
    diagnose = command(
        "diagnose",
        "traces:diagnose",
        "Name the causes in a trace, a job's traces or a kernel profile, and predict each fix's saving.",
        json=True,
    )
    diagnose.add_argument("file", metavar="FILE", type=Path, help=f"{trace}; or an Nsight Compute report or CSV")
    diagnose.add_argument(
        "others", metavar="FILE", type=Path, nargs="*", help="the other ranks' traces; or give their folder alone"
    )
    diagnose.add_argument(
        "--range", metavar="NAME", help="diagnose all instances of this range (default: the steps, or all GPU work)"
    )
    diagnose.add_argument(
        "--against",
        metavar="OLD",
        type=Path,
        help="split the change since this trace by cause, range, operator and kernel",
    )
    diagnose.add_argument("--step-time", metavar="TIME", help="one step's time with no profiler, such as 12.5ms")
    diagnose.add_argument("--html", metavar="FILE", type=Path, help="write a page, with a timeline or a roofline")
    diagnose.add_argument(
        "--perfetto", metavar="FILE.json", type=Path, help="write the trace and its critical path for Perfetto"
    )
    diagnose.add_argument("--kernel", metavar="NAME", help="in a profile: only launches of this kernel")
    diagnose.add_argument(
        "--rule",
        metavar="FILE.py",
        type=Path,
        action="append",
        default=[],
        help="in a profile: add a kernel rule of your own (repeatable)",
    )

    stats = command("stats", "traces:stats", "Print the tables of `nsys stats`, without nsys.", json=True)
    stats.add_argument("file", metavar="FILE", type=Path, help=trace)
    stats.add_argument("--report", "-r", metavar="NAME", action="append", help="such as cuda_api_sum (default: all)")
    stats.add_argument("--format", "-f", choices=["table", "csv", "json"], default="table")
    stats.add_argument("--tables", metavar="FOLDER", type=Path, help="also write the trace's events as Parquet files")

    sass = command(
        "sass",
        "instructions:sass",
        "Say whether a kernel's loads are vectorised, it spills, it uses the matrix units, and what its tail costs.",
        json=True,
    )
    sass.add_argument(
        "file", metavar="FILE", type=Path, help="a cubin, executable, library, saved listing or Nsight Compute report"
    )
    sass.add_argument("--kernel", metavar="NAME", help="such as scale, scale<4> or a mangled name (default: all)")
    sass.add_argument("--arch", metavar="sm_90", help="default: the newest that FILE holds")
    sass.add_argument("--against", metavar="OLD", type=Path, help="compare with this file's code, by source line")
    sass.add_argument("--against-kernel", metavar="NAME", help="compare with this kernel, of OLD or else of FILE")
    sass.add_argument("--listing", action="store_true", help="also show each instruction, under its source line")
    sass.add_argument("--ptx", action="store_true", help="also show the kernel's PTX")
    sass.add_argument("--html", metavar="FILE", type=Path, help="write a page")

    verify = command(
        "verify",
        "audit:verify_command",
        "Check results or an archive, and derive it again from its evidence.",
        json=True,
    )
    verify.add_argument("path", metavar="PATH", type=Path, help="results/NAME, or an archive")
    verify.add_argument("--expect", metavar="SHA256", help="fail unless the manifest has this published checksum")
    verify.add_argument(
        "--strict", action="store_true", help="fail on any difference, even where another version derived the results"
    )

    sample = command("sample", "sample:sample", "Run an unchanged CUDA program, and sample its instructions.")
    sample.add_argument("-o", "--output", metavar="DIR", type=Path, help="default: a new folder in ./samples")
    sample.add_argument("--overhead", metavar="1%", default="1%", help="the share of the time that sampling may cost")
    sample.add_argument(
        "--mode",
        choices=["windows", "always", "serialised", "range"],
        default="windows",
        help="short windows; all the time; likewise, one kernel at a time; or from cudaProfilerStart to its stop",
    )
    sample.add_argument("--window", metavar="SECONDS", type=float, default=0.5, help="a window's length (default: 0.5)")
    sample.add_argument("--slice", metavar="SECONDS", type=float, default=10, help="the longest slice (default: 10)")
    sample.add_argument("--period", metavar="N", type=int, default=18, help="every 2^N cycles (default: 18)")
    sample.add_argument("--most-disk", metavar="256M", default="256M", help="past this, the oldest slices are removed")
    sample.add_argument("program", metavar="-- COMMAND", nargs=argparse.REMAINDER)

    stalls = command("stalls", "stalls:stalls", "Say where a sampled program's warps wait, and why.", json=True)
    stalls.add_argument("folder", metavar="DIR", type=Path, help="what `gpuwhy sample` wrote, or is writing")
    stalls.add_argument("--span", metavar="FROM:TO", help="such as 10m:1h, or --span=-5m: for the last five minutes")
    stalls.add_argument("--kernel", metavar="NAME", help="only this kernel's samples")
    stalls.add_argument("--against", metavar="OLD", type=Path, help="compare with another run")
    stalls.add_argument("--against-span", metavar="FROM:TO", help="compare with this span, of OLD or else of DIR")
    stalls.add_argument("--pprof", metavar="FILE.pb.gz", type=Path, help="write a profile for pprof or Parca")

    why = command("why", "why:why", "Show what a claim rests on, down to its commands and sources.", json=True)
    why.add_argument("path", metavar="PATH", type=Path, help="results/NAME, or an archive")
    why.add_argument("claim", metavar="CLAIM", help="a claim's id")

    compare = command("compare", "compare:compare", "Set two results side by side; exit 1 on a regression.", json=True)
    compare.add_argument("old", metavar="OLD", type=Path, help="results/NAME, or an archive")
    compare.add_argument("new", metavar="NEW", type=Path)
    compare.add_argument("--threshold", metavar="5%", help="the slowdown that fails (default: OLD's margin)")
    compare.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")

    archive = command("archive", "audit:archive_command", "Verify a study's results, and pack them into one file.")
    archive.add_argument("folder", metavar="DIR", type=Path)
    archive.add_argument("-o", "--output", metavar="FILE.tar.xz", type=Path, required=True)
    archive.add_argument(
        "--with-private",
        action="store_true",
        help="also pack binaries and NVIDIA's reports, which hold the environment",
    )

    mcp = command("mcp", "mcp:mcp", "Serve the evidence to a language model, over MCP on standard input and output.")
    mcp.add_argument("--root", metavar="DIR", type=Path, default=Path(), help="read only under DIR (default: here)")
    mcp.add_argument("--allow-run", action="store_true", help="also offer to run a study, and so any command in it")

    command("doctor", "machine:doctor", "Say what works on this machine, what doesn't, and the remedy.", json=True)
    tools = command("tools", "machine:tools_command", "Fetch NVIDIA's tools, with no root.")
    tools.add_argument("action", choices=["install"])
    tools.add_argument(
        "names", metavar="TOOL", nargs="*", help="default: nsys, ncu, cuobjdump, nvdisasm; also nvcc, cupti"
    )
    return top


def main(argv: Sequence[str] | None = None) -> int:
    allow_any_locale()
    top = parser()
    arguments, extra = top.parse_known_args(argv)
    if extra and arguments.command != "run":
        top.error(f"unrecognized arguments: {' '.join(extra)}")
    arguments.extra = extra
    module, function = arguments.handler.split(":")
    scratch.sweep()
    try:
        with reporting_lack_of_memory(getattr(arguments, "file", None)):
            status: int = getattr(importlib.import_module(f"gpuwhy.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (GpuwhyError, OSError) as error:
        say_error(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def program() -> int:
    """`main` as a process of its own."""
    collect_less()
    return main()
