"""`gpuwhy run`: the same Snakefile, from any folder."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuwhy import bundled, files
from gpuwhy.errors import BAD_INPUT, DONE, FAILED, GpuwhyError
from gpuwhy.pipeline import messages
from gpuwhy.report import wording
from gpuwhy.study import document
from gpuwhy.study.locate import locate

_NOTHING_TO_DO = "Nothing to be done"
_LOG_LINES_SHOWN = 12
# Options that ask Snakemake to say something, which it says in its log.
_TALKATIVE = {"-n", "--dry-run", "--dryrun", "-p", "--printshellcmds", "--verbose", "--unlock", "--lint"}


def run(arguments: argparse.Namespace) -> int:
    if arguments.variant is not None and arguments.rerun is None:
        raise GpuwhyError("--variant narrows a rerun; give --rerun STAGE with it")
    path = locate(arguments.study)
    name = document.read(path).data["name"]
    extra: list[str] = arguments.extra
    # A file, since --config would read a variant called 12.10 as a number.
    config = {"study": str(path), "rerun": arguments.rerun, "variant": arguments.variant}
    with tempfile.TemporaryDirectory(prefix="gpuwhy-") as scratch:
        files.write_json(config_file := Path(scratch) / "config.json", config)
        command = [
            *(sys.executable, "-P", "-m", "snakemake", *extra),
            *("--snakefile", str(bundled.SNAKEFILE), "--configfile", str(config_file)),
        ]
        status, log = _relay(command, everything=arguments.snakemake_log or bool(_TALKATIVE & set(extra)))

    if status == DONE:
        claims = Path("results", name, "claims.json")
        if not extra and any(line.startswith(_NOTHING_TO_DO) for line in log):
            print(f"{wording.terminal(files.read_json(claims))}\nUp to date: {claims.with_name('report.html')}")
        return DONE
    if any(line.startswith(messages.ERROR) for line in log):
        return BAD_INPUT
    if any(line.startswith(messages.FAILED) for line in log):
        return FAILED
    last = "".join([line for line in log if line.strip() and not line.startswith(messages.SAYS)][-_LOG_LINES_SHOWN:])
    raise GpuwhyError(f"Snakemake stopped; --snakemake-log shows all that it said. Its last lines:\n{last}")


def _relay(command: list[str], everything: bool) -> tuple[int, list[str]]:
    """Show gpuwhy's own lines as they come. Snakemake keeps its log in .snakemake/log."""
    log = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as snakemake:
        for line in snakemake.stderr or ():
            log.append(line)
            if everything or line.startswith((messages.SAYS, _NOTHING_TO_DO)):
                print(line, end="", file=sys.stderr, flush=True)
    return snakemake.returncode, log
