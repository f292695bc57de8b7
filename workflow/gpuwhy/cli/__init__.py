"""The gpuwhy command: thin fronts over the package's functions."""
