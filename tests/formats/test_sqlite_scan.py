import random
import sqlite3
from contextlib import closing

import pytest
from gpuwhy.formats.traces.sqlite_scan import scan

ROOT = 2  # the first table's root page
EDGES = [0, 1, *(sign * 2**bits + step for bits in (7, 15, 23, 31, 47, 62) for sign in (1, -1) for step in (-1, 0))]


def table(path, rows, page_size=512):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA page_size = {page_size}; CREATE TABLE t (a, note, b)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        database.commit()
    return path


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_every_size_of_integer_is_read_from_a_deep_tree(tmp_path, page_size):
    rows = [(EDGES[i % len(EDGES)], (None, 1.5, "x" * (i % 90))[i % 3], -i) for i in range(20_000)]
    b, a = scan(table(tmp_path / "t", rows, page_size), ROOT, [2, 0], len(rows))
    assert (a.tolist(), b.tolist()) == ([row[0] for row in rows], [row[2] for row in rows])


@pytest.mark.parametrize("row", [(None, 0, 0), (1.5, 0, 0), ("1", 0, 0), (1, "long" * 500, 0)])
def test_anything_unusual_is_left_to_sqlite(tmp_path, row):
    assert scan(table(tmp_path / "t", [(1, 0, 0), row]), ROOT, [0, 2], 2) is None


def test_damage_never_takes_the_scanner_outside_the_file(tmp_path):
    whole = table(tmp_path / "t", [(i, "x", i) for i in range(3000)]).read_bytes()
    chance, refused = random.Random(1), 0
    for _ in range(1500):
        damaged = bytearray(whole[: chance.choice([len(whole), len(whole), chance.randrange(1, len(whole))])])
        for _ in range(chance.choice([1, 20])):
            damaged[chance.randrange(min(len(damaged), chance.choice([1100, 10**6])))] = chance.randrange(256)
        (tmp_path / "d").write_bytes(damaged)
        refused += scan(tmp_path / "d", ROOT, [0, 2], 3000) is None
    assert refused > 500
