"""Copy what analysis needs of an nsys export into a fresh file.

An export holds the environment, the host and user names, paths and the process list. Deleting
rows would leave their bytes in free pages, so only allowed tables, columns and strings are copied.
"""

import re
import sqlite3
from collections.abc import Callable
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
_VERSION_ROWS = "name LIKE 'EXPORT_PRODUCT%' OR name LIKE 'EXPORT_SCHEMA%' OR name LIKE 'EXPORT_PARAM_TIME_%'"


def clean_export(export: Path, cleaned: Path, clean: Callable[[str], str]) -> None:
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
            copy(table, [_kept(table, column) for column in source.tables[table]])
            used += [
                f"SELECT {column} FROM main.{table}" for column in source.tables[table] if column in _STRING_COLUMNS
            ]
        for table in filter(source.has, _CONSTANT_TABLES):
            copy(table, ["*"])
        for table in filter(source.has, nsys.VERSIONS):
            copy(table, ["*"], _VERSION_ROWS)
        if variables := nsys.rank_variables(source):  # all that stays of the environment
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
