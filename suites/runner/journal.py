"""A run's file. It is replaced whole after each case, so it is always valid and always up to date."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from suites import results
from suites.model.errors import UsageError
from suites.model.measurement import Row

_NOTES = b"embedlab.resume"


@dataclass
class Journal:
    path: Path
    notes: dict[str, Any]  # what --resume needs, kept in the file's metadata
    table: pa.Table

    @property
    def done(self) -> set[str]:
        return set(self.table["case"].to_pylist())

    @property
    def finished(self) -> bool:
        return len(self.done) >= self.table["cases_planned"][0].as_py()

    def add(self, rows: list[Row]) -> None:
        self._write(pa.concat_tables([self.table, results.to_table(rows)], promote_options="permissive"))

    def replace(self, rows: list[Row]) -> None:
        self._write(results.to_table(rows))

    def _write(self, table: pa.Table) -> None:
        table = table.replace_schema_metadata({_NOTES: json.dumps(self.notes)})
        try:
            results.write_atomically(self.path, table)
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno else error
            raise UsageError(f"cannot write {self.path}: {cause}. {self.outlook()}") from error
        self.table = table

    def outlook(self) -> str:
        if not self.done:
            return "No case had been saved."
        if self.finished:
            return f"Every case is safe in {self.path}."
        return f"Finished cases ({len(self.done)}) are safe in {self.path}; --resume runs the rest."

    def _lock(self) -> FileLock:
        return FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0)

    def is_running(self) -> bool:
        if not Path(self._lock().lock_file).exists():
            return False
        with suppress(Timeout), self._lock():
            return False
        return True

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the run against another --resume. The system drops the lock if this process is killed."""
        lock = self._lock()
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(f"another process is writing {self.path}") from None
        try:
            for draft in self.path.parent.glob(f".{self.path.name}.*.tmp"):
                draft.unlink()
            yield
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()


def journals(folder: Path) -> Iterator[Journal]:
    """The runs that the runner wrote into `folder`, newest first."""
    for path in reversed(results.list_files(folder)):
        with suppress(results.StoreError, KeyError, ValueError):
            table = results.read_table(path)
            yield Journal(path, json.loads((table.schema.metadata or {})[_NOTES]), table)
