"""Keys, attempts and per-job records."""
