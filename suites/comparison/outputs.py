"""Where a comparison's results go."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from suites.comparison import report
from suites.comparison.errors import ComparisonError
from suites.comparison.table import FOLDER, write_comparison
from suites.runner import terminal


@dataclass(frozen=True)
class Outputs:
    out: Path
    markdown: Path | None
    benchmark_json: Path | None

    def check(self, parquet: bool = True) -> None:
        """Fail now rather than after the measuring."""
        files = [path for path in (self.markdown, self.benchmark_json) if path]
        for path in files:
            if path.is_dir() or path.suffix == ".parquet":
                raise ComparisonError(f"will not write a report over {path}: name another file")
        folders = [self.out / FOLDER] if parquet else []
        for folder in folders + [path.parent for path in files if not os.access(path, os.W_OK)]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                raise ComparisonError(f"cannot write to {folder}: {error.strerror}") from error

    def publish(self, table: pd.DataFrame) -> None:
        report.print_table(table, terminal.console())
        path = write_comparison(table, self.out)
        self.write_markdown(report.markdown(table))
        if self.benchmark_json:
            self.benchmark_json.write_text(report.benchmark_json(table))
        terminal.say(f"Stored in {path}")

    def fail(self, cause: str) -> None:
        with suppress(OSError, ComparisonError):
            self.check(parquet=False)
            self.write_markdown(report.markdown_failure(cause))

    def write_markdown(self, text: str) -> None:
        summary = os.environ.get("GITHUB_STEP_SUMMARY")
        if summary:
            with Path(summary).open("a", encoding="utf-8") as file:
                file.write(text)
        if self.markdown and str(self.markdown) != summary:
            self.markdown.write_text(text, encoding="utf-8")
