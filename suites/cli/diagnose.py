"""Say what to change in a training script: are its lookups slow, and do its runs repeat?

The script runs unchanged, several times, and is ended after the optimizer steps that are needed.
"""

from argparse import REMAINDER, SUPPRESS, ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suites.cli.arguments import positive_float, positive_int
from suites.cli.terminal import note, say
from suites.diagnosis import command
from suites.diagnosis.definitions import require_build_and_step
from suites.model.config import DIAGNOSED_STEPS, RunConfig, flag
from suites.model.errors import UsageError

if TYPE_CHECKING:
    from suites.diagnosis.subject import Program

_ACCEPTED = ("model", "out", "threads", "timeout", "verbose")
_WARNING = (
    "This starts the script several times, often 50 or more, and ends it after {} optimizer steps{}. "
    "Your existing files are not replaced or removed, and the checkpoints that it saves are discarded."
)
_GOING_ON = ". A few timed runs go on for longer, but stop before the script does anything new"


def main(argv: Sequence[str] | None = None, prog: str = "embedlab diagnose") -> int:
    given = vars(_parser(prog).parse_args(argv))
    words = given["command"]
    try:
        script = command.parse(words[words[:1] == ["--"] :])
        capped = "steps" in given
        note(_WARNING.format(given.get("steps", DIAGNOSED_STEPS), " at most" if capped else _GOING_ON))
        from suites.diagnosis.script import Script  # which imports torch

        _diagnose(Script(script, capped), script.name, given, None if script.is_our_python else script.python)
    except (UsageError, OSError) as error:
        note(f"error: {error}")
        return 2
    except KeyboardInterrupt as interrupt:
        note(f"Interrupted. {interrupt}".strip())
        return 130
    return 0


def model_file(given: dict[str, Any]) -> None:
    """For `embedlab run --model FILE.py`."""
    if stray := [name for name in given if name not in _ACCEPTED]:
        raise UsageError(
            f"--model runs your file as it stands, on its own device, so it takes no {flag(stray[0])}"
        )
    path = Path(given["model"]).expanduser().resolve()
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"--model {path}: " + ("not a .py file" if path.exists() else "no such file"))
    require_build_and_step(path)
    from suites.diagnosis.subject import ModelFile

    _diagnose(ModelFile(path), path.name, given, None)


def _diagnose(program: "Program", name: str, given: dict[str, Any], python: str | None) -> None:
    from suites.diagnosis import session
    from suites.diagnosis.workers import Workers

    workers = Workers.of_python(python, given.get("threads"), given.get("timeout", RunConfig.timeout))
    out, steps = given.get("out", RunConfig.out), given.get("steps", DIAGNOSED_STEPS)
    report = session.run(program, workers, name, out, note, steps)
    say(f"\n{report}\n\nReport: {report.path}")


def _parser(prog: str) -> ArgumentParser:
    usage = "%(prog)s [OPTIONS] -- python (SCRIPT | -m MODULE) [ARGS]"
    parser = ArgumentParser(prog, usage, __doc__, allow_abbrev=False)
    add = parser.add_argument
    steps = f"compare the bits of so many steps (default: {DIAGNOSED_STEPS}). If given, no run takes more"
    add("--steps", type=positive_int, default=SUPPRESS, metavar="N", help=steps)
    add("--threads", type=positive_int, metavar="N", help="CPU threads (default: torch's)")
    limit = "end a run whose start or step takes longer (default: %(default)s)"
    add("--timeout", type=positive_float, default=RunConfig.timeout, metavar="SECONDS", help=limit)
    add("--out", default=RunConfig.out, metavar="DIR", help="the report goes to DIR/diagnoses")
    add("command", nargs=REMAINDER, help="the command that trains your model")
    return parser
