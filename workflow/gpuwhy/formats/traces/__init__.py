"""Timelines: a reader for each profiler, and the tables that they all become."""

TABLES = (
    *("about", "calls", "work", "ranges", "operators", "frames", "collectives"),
    *("waits", "records", "streams", "samples"),
)
TABLE_FILES = tuple(f"{name}.parquet" for name in TABLES)  # here, so that planning need not load Arrow
