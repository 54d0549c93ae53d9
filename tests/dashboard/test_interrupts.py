import signal
import subprocess
import sys

import pytest

pytest.importorskip("streamlit")


@pytest.mark.parametrize(
    ("module", "importing"),
    [("dashboard", "streamlit"), ("dashboard", "matplotlib"), ("dashboard.report", "numpy")],
)
def test_ctrl_c_during_start_up_prints_no_traceback(results, module, importing):
    flags = ["--no-browser"] * (module == "dashboard")
    command = [sys.executable, "-X", "importtime", "-m", module, results, *flags]
    with subprocess.Popen(command, cwd=results, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if importing in line)
            process.send_signal(signal.SIGINT)
            printed = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in printed
