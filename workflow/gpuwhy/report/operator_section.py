"""Operators, shapes and Python functions, in a study's report."""

from collections.abc import Iterator, Sequence

from gpuwhy.claims.facts import Facts
from gpuwhy.report.blocks import Block


def leads(subjects: Sequence[Facts]) -> Iterator[Block]:
    yield from ()


def section(subjects: Sequence[Facts]) -> Iterator[Block]:
    yield from ()
