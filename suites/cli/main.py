"""The `embedlab` console command. Unlike `python -m`, it looks for no module in the current folder."""

import argparse
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import NoReturn

_COMMANDS = {
    "run": ("suites.cli.run", "race the kernels and store the results"),
    "compare": ("suites.cli.compare", "compare two commits, torch installs or stored runs"),
    "dashboard": ("dashboard.__main__", "browse stored results"),
    "doctor": ("suites.cli.doctor", "say what this machine lacks"),
}


def exit_with(command: Callable[[], int]) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):  # a cancelled job cleans up too
        signal.signal(number, signal.default_int_handler)
    sys.exit(command())


def main() -> NoReturn:
    parser = argparse.ArgumentParser(prog="embedlab", epilog="Each command has its own --help.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, purpose) in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(sys.argv[1:2]).command
    exit_with(lambda: import_module(_COMMANDS[name][0]).main(sys.argv[2:], f"embedlab {name}"))
