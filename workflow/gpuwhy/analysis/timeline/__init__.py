"""Diagnose a timeline: build its dependency graph, walk the critical path, and replay it with each fix."""
