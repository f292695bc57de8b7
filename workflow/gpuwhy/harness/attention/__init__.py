"""Rewrite attention that the user wrote as one call of PyTorch's fused attention (SDPA)."""
