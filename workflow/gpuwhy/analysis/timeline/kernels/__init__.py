"""What the causes share whose fix gives a PyTorch program other kernels."""
