"""python -m dashboard.report RESULTS_DIR --out report.html: every page, in one self-contained file."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from dashboard.interrupts import exit_on_interrupt


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dashboard.report", description="Write the dashboard's pages to one HTML file."
    )
    parser.add_argument("results", metavar="RESULTS_DIR", nargs="?", type=Path, default=Path("results"))
    parser.add_argument("--out", type=Path, default=Path("report.html"), help="default: %(default)s")
    parser.add_argument("--run", help="a run's file name, such as reference/NAME (default: the newest)")
    args = parser.parse_args(argv)

    from dashboard import document, words
    from dashboard.catalog import scan
    from dashboard.views.common import FIRST_COMMAND, open_run

    def fail(message: str) -> int:
        print(words.plain(f"error: {message}"), file=sys.stderr)
        return 2

    catalog = scan(args.results)
    wanted = args.run and args.run.removesuffix(".parquet")
    view = open_run(catalog, wanted)
    for why in catalog.skipped:
        print(words.plain(f"skipped {why}"), file=sys.stderr)
    if wanted and (view is None or view.run.key != wanted):
        return fail(f"{args.results} holds no readable run named {wanted}")
    if view is None and not (catalog.comparisons or catalog.diagnoses):
        return fail(f"{args.results} holds no runs: make one with `{FIRST_COMMAND}`")
    try:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.open("a").close()  # fail before the slow part, without losing an earlier report
        args.out.write_text(document.build(view) if view else document.without_runs(catalog), "utf-8")
    except OSError as error:
        return fail(f"cannot write {args.out}: {error.strerror}")
    print(args.out)
    return 0


if __name__ == "__main__":
    exit_on_interrupt()
    sys.exit(main())
