"""Running the real commands on the stand-in GPUs."""

import sys

from suites import store
from tests.cuda.standin import Machine
from tests.suite.helpers import start

TINY = ["--preset=smoke", "--rows=60", "--dim=8", "--lookups=200", "--threads=1"]
BACKWARD = ["--suite=embedding", "-k", "n200/backward/float32/int64", "--impl=torch,embedlab"]


def launch(folder, module, *flags, variables=None, **machine):
    environment = Machine(**machine).environment(folder / "machine") | (variables or {})
    return start([sys.executable, "-m", module, *flags], folder, env=environment)


def command(folder, module, *flags, **machine):
    """Its exit code, and all that it printed."""
    process = launch(folder, module, *flags, **machine)
    output = "".join(process.communicate(timeout=1800))
    return process.returncode, output


def run(folder, *flags, device="cuda", **machine):
    """The rows of a run that must succeed, and what it printed."""
    code, output = command(folder, "suites.run", f"--device={device}", "--retime=0", *flags, **machine)
    assert code == 0, output
    return store.read(store.list_files(folder / "results")[-1]), output
