"""The instructions of a kernel, and of two builds side by side."""
