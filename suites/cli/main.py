"""The `embedlab` console command. Unlike `python -m`, it looks for no module in the current folder."""

import signal
import sys
from collections.abc import Callable
from importlib import import_module
from types import FrameType
from typing import NoReturn

_COMMANDS = {
    "run": ("suites.cli.run", "race the kernels and store the results"),
    "diagnose": ("suites.cli.diagnose", "say what to change in a training script"),
    "compare": ("suites.cli.compare", "compare two commits, torch installs, stored runs or diagnoses"),
    "history": ("suites.cli.history", "find the commits at which stored runs changed"),
    "dashboard": ("dashboard.__main__", "browse stored results"),
    "doctor": ("suites.cli.doctor", "say what this machine lacks"),
    "gpu-check": ("suites.cli.gpu_check", "check and time the CUDA kernels on this GPU"),
}
_STOPS = (signal.SIGINT, signal.SIGTERM)  # a cancelled job cleans up too


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Wait for an import to end, unless asked twice: cut short, torch may abort or lose the interrupt."""
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    if frame and (number == signal.SIGALRM or signal.getsignal(signal.SIGALRM) is not _interrupt):
        signal.signal(signal.SIGALRM, _interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.002)
    else:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Whatever is slow to import must be imported inside `command`, or Ctrl-C prints a traceback."""
    try:
        try:
            for number in _STOPS:
                signal.signal(number, _interrupt)
            code = command()
        finally:
            waiting, _ = signal.setitimer(signal.ITIMER_REAL, 0)
            for number in _STOPS:  # Python's own shutdown would print a traceback too
                signal.signal(number, signal.SIG_DFL)
            if waiting:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        code = 130
    sys.exit(code)


def _main_of(name: str) -> Callable[..., int]:
    command = import_module(_COMMANDS[name][0])
    if signal.getsignal(signal.SIGALRM) is _interrupt:  # an interrupt has waited for this import
        raise KeyboardInterrupt
    return command.main


def start(name: str) -> NoReturn:
    exit_with(lambda: _main_of(name)())


def _run_named_command() -> int:
    import argparse

    parser = argparse.ArgumentParser(prog="embedlab", epilog="Each command has its own --help.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (_, purpose) in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(sys.argv[1:2]).command
    return _main_of(name)(sys.argv[2:], f"embedlab {name}")


def main() -> NoReturn:
    exit_with(_run_named_command)
