"""The CSV files in OUT_DIR. Each is replaced whole, so a killed process leaves no half line."""

import csv
from collections.abc import Sequence
from pathlib import Path

from suites.model.measurement import Row


def read(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def append(path: Path, rows: Sequence[Row]) -> None:
    if not rows:
        return
    rows, draft = [*read(path), *rows], path.with_name(f".{path.name}.tmp")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, {**rows[0], **rows[-1]})
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(path)
