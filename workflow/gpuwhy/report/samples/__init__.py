"""PC samples, in words and for pprof."""
