"""Kernel profiles from Nsight Compute: its reports and its CSV."""
