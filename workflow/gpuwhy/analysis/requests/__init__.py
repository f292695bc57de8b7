"""Requests' events in, times and waits out."""

QUEUEING = "queueing"  # a cause that the events show, where the others come from a trace or a profile
