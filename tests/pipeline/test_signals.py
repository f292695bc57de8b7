"""How a job's process takes a signal. Each case runs in a Python of its own."""

import subprocess
import sys
from textwrap import dedent, indent

import pytest

# A stream is closed when it is dropped, and Python discards whatever that raises.
PRELUDE = """\
import io, os, signal, time
from gpuwhy.pipeline import interrupts

class Stream(io.BufferedIOBase):
    def close(self):
        signal.raise_signal(signal.SIGTERM)
"""
JOB = """\
try:
    with interrupts.interruptible():
{}
except KeyboardInterrupt:
    time.sleep(0.3)
    print("interrupted")
"""


def said(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def as_job(work):
    return JOB.format(indent(dedent(work), " " * 8))


def test_an_interrupt_that_a_finaliser_discards_is_raised_again():
    assert said(as_job("Stream(); print('discarded'); time.sleep(10)")) == ["discarded", "interrupted"]


@pytest.mark.parametrize("inner", ["pass", "raise OSError"])
def test_a_second_signal_does_not_cut_the_clean_up_short(inner):
    work = f"""
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            try:
                {inner}
            except OSError:
                signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.3)
            print("recorded")
        """
    assert said(as_job(work)) == ["recorded", "interrupted"]


def test_on_a_cluster_only_a_signal_that_comes_well_after_the_last_is_heeded():
    program = """
        interrupts._GRACE_S = 1
        interrupts.cancel_jobs_on_signals()
        Stream()
        signal.raise_signal(signal.SIGINT)
        print("ignored")
        time.sleep(1.1)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print("interrupted")
        """
    assert said(dedent(program)) == ["ignored", "interrupted"]
