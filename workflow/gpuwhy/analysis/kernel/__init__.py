"""Diagnose a kernel from its counters: what limits it, and what each fix would save."""
