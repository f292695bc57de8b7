"""Findings and timings in, verdicts out."""
