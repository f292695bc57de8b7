"""Kernel profiles from Nsight Compute: its reports and its CSV."""

MAGIC = b"NVR\0"  # a report starts with this
