"""Runs inside the measured process, perhaps under another interpreter: light imports only."""

from gpuwhy.harness.workload import Workload

__all__ = ["Workload"]
