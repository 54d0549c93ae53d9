"""`--model FILE.py`: diagnose the training step that a file defines."""

import sys
import traceback
from contextlib import chdir
from pathlib import Path
from typing import Any

from suites.cli.terminal import note, say
from suites.diagnosis.definitions import require_build_and_step
from suites.model.config import RunConfig, flag
from suites.model.errors import UsageError

_ACCEPTED = ("model", "out", "threads", "verbose")


def diagnose(given: dict[str, Any]) -> bool:
    """False if the user's own code failed."""
    if stray := [name for name in given if name not in _ACCEPTED]:
        raise UsageError(
            f"--model runs your file as it stands, on its own device, so it takes no {flag(stray[0])}"
        )
    path, out = (
        Path(name).expanduser().resolve() for name in (given["model"], given.get("out", RunConfig.out))
    )
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"--model {path}: " + ("not a .py file" if path.exists() else "no such file"))
    require_build_and_step(path)

    import torch

    from suites.catalog import plugins
    from suites.diagnosis import processes, session, subject
    from suites.results.files import check_writable

    check_writable(out)
    if "threads" in given:
        torch.set_num_threads(given["threads"])
    arguments, sys.argv = sys.argv, [str(path)]  # the file may parse its own
    try:
        with chdir("."), subject.left_as_found():
            file = processes.ModelFile(path, Path.cwd())
            script = plugins.run_file(path, processes.MODULE)
            if missing := [name for name in ("build", "step") if not callable(getattr(script, name, None))]:
                raise UsageError(
                    f"--model {path} must define build() and step(model, optimizer); it has no {missing[0]}"
                )
            report = session.diagnose(script.build, script.step, name=path.name, out=out, say=note, file=file)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames or error.__traceback__)
        return False
    finally:
        sys.argv = arguments
    say(f"\n{report}\n\nReport: {report.path}")
    return True
