"""Read-only, columnar access to a SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from gpuwhy.errors import GpuwhyError, is_lack_of_memory
from gpuwhy.formats.traces.trace import Ints, integers

HEADROOM_BYTES = 160 << 20  # for one batch of rows, and for the heap that another thread may reserve meanwhile
TIMED = "start IS NOT NULL AND end IS NOT NULL"


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # `immutable` keeps SQLite from making a journal or a lock beside the user's file.
        self.uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        # Views and virtual tables are left out: reading one runs code that came with the file.
        query = (
            "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c "
            "WHERE m.type = 'table' AND m.rootpage > 0"
        )
        self.tables: dict[str, list[str]] = {}
        for table, column in self.rows(query):
            self.tables.setdefault(table, []).append(column)

    def has(self, table: str, *columns: str) -> bool:
        return table in self.tables and all(column in self.tables[table] for column in columns)

    def optional(self, table: str, column: str, default: object) -> str:
        """SQL for a column that some versions lack, or leave NULL."""
        return f"coalesce({column}, {default})" if self.has(table, column) else f"{default}"

    def rows(self, query: str) -> list[Any]:
        try:
            with closing(sqlite3.connect(self.uri, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                return connection.execute(query).fetchall()
        except sqlite3.Error as error:
            raise self._damaged(error) from None

    def integers(self, table: str, where: str = "1", **columns: str) -> dict[str, Ints]:
        """Columns of whole numbers, given as SQL expressions. NULL reads as 0, and an absent table as no rows."""
        if table not in self.tables:
            return {name: np.zeros(0, np.int64) for name in columns}
        query = f"SELECT {', '.join(columns.values())} FROM {table} WHERE {where}"
        _check_headroom()
        try:
            with (
                adbc_driver_sqlite.connect(self.uri) as database,
                adbc_driver_manager.AdbcConnection(database) as connection,
                adbc_driver_manager.AdbcStatement(connection) as statement,
            ):
                statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: "32768"})
                statement.set_sql_query(query)
                reader, batches = pa.RecordBatchReader.from_stream(statement.execute_query()[0]), []
                for batch in reader:
                    batches.append(batch)
                    _check_headroom()
                read = pa.Table.from_batches(batches, reader.schema)
            return {name: integers(values) for name, values in zip(columns, read.columns, strict=True)}
        except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> Exception:
        if is_lack_of_memory(error):
            return MemoryError()
        cause = str(error).splitlines()[0][:200]
        return GpuwhyError(f"{self.path}: damaged or cut short ({cause}); copy or export it again")


def _check_headroom() -> None:
    """ADBC's driver crashes where an allocation fails. This raises a MemoryError first, and touches no page."""
    np.empty(HEADROOM_BYTES, np.uint8)
