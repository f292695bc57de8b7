"""Copy what analysis needs of an nsys export into a fresh file.

An export holds the environment, the host and user names, paths and the process list. Deleting
rows would leave their bytes in free pages, so only allowed tables, columns and strings are copied.
"""

import re
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from gpuwhy.formats.traces import nsys_sqlite as nsys

_EVENT_TABLES = (
    *(nsys.CALLS, nsys.KERNELS, nsys.COPIES, nsys.MEMSETS, nsys.GRAPHS, nsys.WAITS, nsys.EVENTS, *nsys.OVERHEADS),
    *(nsys.NVTX, nsys.OS_CALLS, nsys.STREAMS, *nsys.LIBRARY_CALLS, nsys.RANKS, "TARGET_INFO_CUDA_CONTEXT_INFO"),
    *("TARGET_INFO_GPU", nsys.DEVICES, nsys.GPU_FAULTS, "COMPOSITE_EVENTS", "SAMPLING_CALLCHAINS"),
)
# Text is dropped from those tables, except here.
_TEXT_COLUMNS = {(nsys.NVTX, "text"), ("TARGET_INFO_GPU", "name"), ("TARGET_INFO_GPU", "chipName")}
_STRING_COLUMNS = {"nameId", "demangledName", "shortName", "mangledName", "textId", "symbol", "module"}
# nsys's own vocabulary, which its reports need.
_CONSTANT_TABLES = ("ENUM_CUDA_MEMCPY_OPER", "ENUM_CUDA_MEM_KIND", "ENUM_CUPTI_SYNC_TYPE", "ENUM_NSYS_EVENT_CLASS")
_ID_BITS = 24
# By column, the process that a row belongs to.
_PROCESS = {name: f"({name} >> {_ID_BITS}) & {(1 << _ID_BITS) - 1}" for name in ("globalTid", "globalPid")}
_PROCESS |= {name: name for name in ("processId", "pid")}
_VERSION_ROWS = "name LIKE 'EXPORT_PRODUCT%' OR name LIKE 'EXPORT_SCHEMA%' OR name LIKE 'EXPORT_PARAM_TIME_%'"


def clean_export(export: Path, cleaned: Path, clean: Callable[[str], str]) -> None:
    _copy(export, cleaned, clean, None, nsys.rank_variables(nsys.open_export(export)))


def name_ranks(cleaned: Path, ranks: Mapping[int, int]) -> None:
    """`ranks` is by process id. They go where nsys puts those of MPI, in the place of any that are there."""
    with closing(sqlite3.connect(cleaned.resolve().as_uri(), uri=True)) as target:
        target.execute(f"DROP TABLE IF EXISTS {nsys.RANKS}")
        target.execute(f"CREATE TABLE {nsys.RANKS} (globalTid INTEGER, rank INTEGER)")
        rows = [(pid << _ID_BITS | pid, rank) for pid, rank in sorted(ranks.items())]
        target.executemany(f"INSERT INTO {nsys.RANKS} VALUES (?, ?)", rows)
        target.commit()


def cut_to_rank(cleaned: Path, cut: Path, rank: int, world_size: int) -> None:
    """An export of one rank's processes alone."""
    pids = f"SELECT {_PROCESS['globalTid']} FROM source.{nsys.RANKS} WHERE rank = {rank:d}"
    _copy(cleaned, cut, str, pids, {"RANK": rank, "WORLD_SIZE": world_size})


def _copy(
    export: Path, cleaned: Path, clean: Callable[[str], str], pids: str | None, variables: Mapping[str, int]
) -> None:
    """`pids` is a query for the processes to keep, unless all are."""
    source = nsys.open_export(export)
    with closing(sqlite3.connect(cleaned.resolve().as_uri(), uri=True)) as target:
        target.create_function("clean", 1, lambda data: data and clean(data.decode(errors="replace")))
        target.execute("ATTACH ? AS source", (source.uri,))
        used = ["SELECT NULL"]

        def copy(table: str, values: list[str], where: str = "1") -> None:
            columns = target.execute("SELECT name, type FROM source.pragma_table_info(?)", (table,)).fetchall()
            key = " PRIMARY KEY" if table == "StringIds" else ""
            declared = [f'"{name}" {kind}{key if name == "id" else ""}' for name, kind in columns]
            target.execute(f"CREATE TABLE main.{table} ({', '.join(declared)})")
            target.execute(f"INSERT INTO main.{table} SELECT {', '.join(values)} FROM source.{table} WHERE {where}")

        for table in filter(source.has, _EVENT_TABLES):
            own = (f"{_PROCESS[column]} IN ({pids})" for column in source.tables[table] if pids and column in _PROCESS)
            copy(table, [_kept(table, column) for column in source.tables[table]], next(own, "1"))
            used += [
                f"SELECT {column} FROM main.{table}" for column in source.tables[table] if column in _STRING_COLUMNS
            ]
        for table in filter(source.has, _CONSTANT_TABLES):
            copy(table, ["*"])
        for table in filter(source.has, nsys.VERSIONS):
            copy(table, ["*"], _VERSION_ROWS)
        if variables:  # all that stays of the environment
            target.execute(f"CREATE TABLE main.{nsys.SETTINGS} (name TEXT, value TEXT)")
            settings = [(nsys.VARIABLE, f"{name}={number}") for name, number in variables.items()]
            target.executemany(f"INSERT INTO main.{nsys.SETTINGS} VALUES (?, ?)", settings)
        copy("StringIds", ["id", "coalesce(clean(CAST(value AS BLOB)), '')"], f"id IN ({' UNION '.join(used)})")
        target.commit()


def _kept(table: str, column: str) -> str:
    if (table, column) in _TEXT_COLUMNS:
        return f'clean(CAST("{column}" AS BLOB))'
    if not re.fullmatch(r"\w+", column):
        return "NULL"
    return f"CASE WHEN typeof(\"{column}\") IN ('integer', 'real') THEN \"{column}\" END"
