"""Replay a model, as it is or with a fix, and find its critical path."""
