"""Keep what `pytorch_pairs/record.py` recorded, in little room.

    python benchmarks/pytorch_recordings.py SET FOLDER [--variants slow,nsys]

FOLDER holds the recorder's files, unpacked. Each pair's timings and the tables of its traces go into
`pytorch_pairs/SET.tar.xz`. By default those are the traces of the slow variant and of its usual fix.
"""

import argparse
import json
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from gpuwhy.formats.traces import any_trace, parquet
from gpuwhy.scratch import scratch_folder

PAIRS = Path(__file__).with_name("pytorch_pairs")


def unpack(name: str, folder: Path) -> Path:
    """The folder then has `PAIR.pair.json`, and a folder of tables called `PAIR.VARIANT` for each trace."""
    shutil.unpack_archive(PAIRS / f"{name}.tar.xz", folder / name, "xztar")
    return folder / name


def write_tables(trace: Path, folder: Path) -> None:
    """Times and ids count up, so their differences compress to a third."""
    folder.mkdir()
    for file, table in zip(parquet.FILES, any_trace.read(trace).tables(), strict=True):
        counting = {field.name: "DELTA_BINARY_PACKED" for field in table.schema if pa.types.is_integer(field.type)}
        others = [name for name in table.column_names if name not in counting]
        pq.write_table(table, folder / file, compression="none", use_dictionary=others, column_encoding=counting)


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--variants", type=lambda text: text.split(","))
    options = parser.parse_args()
    with scratch_folder() as tables, tarfile.open(PAIRS / f"{options.set}.tar.xz", "w:xz", preset=9) as archive:
        for timings in sorted(options.folder.glob("*.pair.json")):
            archive.add(timings, timings.name, filter=anonymous)
            for variant in options.variants or ("slow", json.loads(timings.read_bytes())["fix"]):
                label = timings.name.replace(".pair.json", f".{variant}")
                for trace in options.folder.glob(f"{label}.[js][sq]*"):  # .json or .sqlite
                    write_tables(trace, tables / label)
                    archive.add(tables / label, label, filter=anonymous)


if __name__ == "__main__":
    main()
