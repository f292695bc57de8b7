"""Operators, shapes and Python functions, from the PyTorch profiler, put on an nsys diagnosis."""
