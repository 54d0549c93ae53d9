"""Where a comparison's results go."""

import os
from contextlib import suppress
from pathlib import Path

import pandas as pd

from suites.cli import terminal, verdicts
from suites.model.config import CompareConfig
from suites.model.errors import ComparisonError, UsageError
from suites.results.comparisons import FOLDER, write_comparison
from suites.results.files import check_writable


def check(config: CompareConfig, parquet: bool) -> None:
    """Fail now rather than after the measuring."""
    for name, path in (("--markdown", config.markdown), ("--benchmark-json", config.benchmark_json)):
        if path and (path.is_dir() or path.suffix == ".parquet"):
            raise ComparisonError(f"will not write a report over {path}: name another file")
        if path and not os.access(path, os.W_OK):
            check_writable(path.parent, name)
    if parquet:
        check_writable(config.out / FOLDER)


def publish(config: CompareConfig, table: pd.DataFrame) -> None:
    verdicts.print_table(table, terminal.console())
    path = write_comparison(table, config.out)
    write_markdown(config, verdicts.markdown(table))
    if config.benchmark_json:
        config.benchmark_json.write_text(verdicts.benchmark_json(table))
    terminal.say(f"Stored in {path}")


def fail(config: CompareConfig, cause: str) -> None:
    with suppress(OSError, UsageError):
        check(config, parquet=False)
        write_markdown(config, verdicts.markdown_failure(cause))


def write_markdown(config: CompareConfig, text: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(text)
    if config.markdown and str(config.markdown) != summary:
        config.markdown.write_text(text, encoding="utf-8")
