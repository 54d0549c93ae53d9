"""Reading and writing result files."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from suites.model.errors import UsageError
from suites.results import released
from suites.results.schema import COLUMNS, REQUIRED, SCHEMA_VERSION, to_table

if TYPE_CHECKING:
    import pandas as pd


class StoreError(UsageError):
    """A file that cannot be read as a run."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class CorruptFile(StoreError):
    """Not parquet, or cut short."""


class ForeignFile(StoreError):
    """Parquet, but not a run."""


class NewerSchema(StoreError):
    """A run that a later version wrote."""


def write(path: Path | str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Store `rows`, each a mapping from column to value, as a run in `path`. The file appears whole."""
    write_atomically(Path(path), to_table(rows))


def write_atomically(path: Path, table: pa.Table) -> None:
    """Replace `path` in one step. Whatever happens, it holds either the old table or the new one."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")  # readers pass over dot files
    try:
        with draft.open("wb") as file:
            pq.write_table(table, file, compression="zstd")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def list_files(folder: Path | str) -> list[Path]:
    """The parquet files directly in `folder`. The runner's names sort oldest first."""
    return sorted(p for p in Path(folder).glob("*.parquet") if p.is_file() and not p.name.startswith("."))


def read_table(path: Path | str, columns: Sequence[str] | None = None) -> pa.Table:
    """The run in `path`, with all of today's columns (filled in for an older file), or only `columns`."""
    path = Path(path)
    try:
        with path.open("rb") as handle:
            file = pq.ParquetFile(handle)
            stored = file.schema_arrow.names
            if "schema_version" not in stored:
                raise ForeignFile(path, "not an embedlab run: it has no schema_version column")
            wanted = list(dict.fromkeys(columns if columns is not None else [*COLUMNS, *stored]))
            needed = released.NEEDED if set(wanted) & set(released.ADDED) else ()
            present = [name for name in dict.fromkeys([*wanted, *REQUIRED, *needed]) if name in stored]
            table = file.read(present, use_threads=False)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise StoreError(path, str(error.strerror).lower()) from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CorruptFile(path, f"not a readable parquet file ({str(error).strip()})") from error
    _check_is_run(path, table)
    try:
        found = {name: _column(table, name) for name in (*wanted, *REQUIRED, *needed)}
        return released.upgrade(pa.table(found, metadata=table.schema.metadata)).select(wanted)
    except pa.ArrowException as error:
        raise ForeignFile(path, f"not an embedlab run: a column has the wrong type ({error})") from error


def read(path: Path | str, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The run in the file `path` as a data frame, with every column or only `columns`."""
    return read_table(path, columns).to_pandas(ignore_metadata=True)


def read_folder(
    folder: Path | str, columns: Sequence[str] | None = None
) -> tuple["pd.DataFrame", list[StoreError]]:
    """The rows of every run in `folder` (or only `columns`), and an error for each skipped file."""
    tables, skipped = [], []
    names = list(columns or COLUMNS)
    for path in list_files(folder):
        try:
            tables.append(read_table(path, names))
        except StoreError as error:
            skipped.append(error)
    table = pa.concat_tables(tables or [to_table([]).select(names)], promote_options="default")
    return table.to_pandas(ignore_metadata=True), skipped


def _check_is_run(path: Path, table: pa.Table) -> None:
    if len(set(table.column_names)) < table.num_columns:
        raise ForeignFile(path, "not an embedlab run: it repeats a column")
    versions = table["schema_version"].unique().to_pylist()
    if not all(isinstance(version, int) for version in versions):
        raise ForeignFile(path, "not an embedlab run: schema_version is not a whole number")
    if max(versions, default=0) > SCHEMA_VERSION:
        raise NewerSchema(path, f"has schema {max(versions)}, newer than {SCHEMA_VERSION}: upgrade embedlab")
    if missing := [name for name in REQUIRED if name not in table.column_names or table[name].null_count]:
        raise ForeignFile(path, f"not an embedlab run: it lacks {', '.join(missing)}")


def _column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    kind = COLUMNS.get(name)
    if table.schema.get_field_index(name) < 0:
        return pa.nulls(table.num_rows, kind)
    column = table[name]
    if kind is None or column.type == kind:
        return column
    return pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind)


def check_writable(folder: Path, flag: str = "--out") -> None:
    """Fail before the measuring rather than after it. A full disk fails too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else str(error.strerror).lower()
        raise UsageError(f"{flag}: cannot write to {folder}: {cause}") from error
