"""Diagnose a job of several ranks: each rank's trace becomes a small graph, and the collectives join those into one."""
