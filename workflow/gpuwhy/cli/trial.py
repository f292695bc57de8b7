"""`gpuwhy try`: from an unchanged program to a proved speed-up."""

import argparse
import sys
from pathlib import Path

from gpuwhy import files
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.cli.arguments import command_of
from gpuwhy.cli.run import attended
from gpuwhy.errors import GpuwhyError
from gpuwhy.pipeline.trial.rounds import Trial
from gpuwhy.study import starter


def trial(arguments: argparse.Namespace) -> int:
    if not (command := command_of(arguments.program)):
        raise GpuwhyError("give the command that starts your program, as in: gpuwhy try -- python train.py")
    starter.check_program(command[0], Path())
    started = Trial(command, Path(), name=arguments.name, step=arguments.step, budget_s=arguments.budget)
    ran = attended(started, everything=False)
    is_json = arguments.json and not ran.status
    sys.stdout.write(files.to_json(files.read_json(started.results / CLAIMS)) if is_json else ran.output)
    return ran.status
