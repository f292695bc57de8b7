"""The diagnosis of a kernel's profile."""
