"""Manifests: write, verify and archive them."""
