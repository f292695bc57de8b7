"""Traces from Nsight Systems and PyTorch's profiler, as one set of tables."""
