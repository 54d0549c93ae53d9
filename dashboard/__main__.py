"""python -m dashboard [RESULTS_DIR]"""

import argparse
import gc
import threading
from importlib import import_module
from pathlib import Path

from dashboard.interrupts import exit_on_interrupt


def main(argv: list[str] | None = None, prog: str = "python -m dashboard") -> None:
    exit_on_interrupt()  # until the server installs its own handler
    parser = argparse.ArgumentParser(prog=prog, description="Browse results on 127.0.0.1.")
    parser.add_argument("results", metavar="RESULTS_DIR", nargs="?", type=Path, default=Path("results"))
    parser.add_argument("--port", type=int, help="default: 8501, or the next free one")
    parser.add_argument("--no-browser", action="store_true", help="print the address without opening it")
    args = parser.parse_args(argv)
    if args.results.is_file():
        parser.error(f"{args.results} is a file: give the folder that holds the runs")
    if args.port is not None and not 0 < args.port < 65536:
        parser.error("--port must be between 1 and 65535")

    from streamlit.web import cli

    from dashboard.catalog import scan
    from dashboard.offline import stay_offline

    # As flags, these also outrank STREAMLIT_* variables.
    flags = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    flags += [f"--server.port={args.port}"] if args.port else []
    flags += ["--server.headless=true"] if args.no_browser else []
    stay_offline()
    # Index the folder and import the pages side by side, before the first visit needs them.
    threading.Thread(target=scan, args=(args.results,), daemon=True).start()
    for module in ("dashboard.live.site", "matplotlib.backends.backend_svg"):
        import_module(module)
    gc.freeze()  # or each full collection walks every imported module in the middle of a page
    app = Path(__file__).with_name("app.py")
    cli.main(["run", str(app), *flags, "--", str(args.results)], prog_name="streamlit")


if __name__ == "__main__":
    main()
