"""gpuwhy: why a GPU program is slow, with evidence.

The measured process imports this module too, so it imports nothing.
"""

__version__ = "0.1.0"
