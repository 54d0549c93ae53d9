"""A dashboard server and a browser for it, shared by the tests, the benchmark and scripts/screenshots."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_S = 120
SCREEN = {"width": 1280, "height": 720}
_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# The page has drawn something, and the script has finished.
_SETTLED = """() => document.querySelector('.el-answer, .el-warning')
    && document.querySelector('[data-testid="stApp"]').dataset.testScriptState === 'notRunning'
    && !document.querySelector('[data-stale="true"]')
    && [...document.images].every(image => image.complete)"""


def chromium():
    return os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def serving(results, *, plain_streamlit=False):
    """Start the dashboard from another folder. Yields its URL and its process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    results = Path(results).absolute()
    if plain_streamlit:
        app = ROOT / "dashboard" / "app.py"
        arguments = [
            "streamlit",
            "run",
            app,
            f"--server.port={port}",
            "--server.headless=true",
            "--",
            results,
        ]
    else:
        arguments = ["dashboard", results, f"--port={port}", "--no-browser"]
    with tempfile.TemporaryDirectory() as elsewhere:
        server = subprocess.Popen(
            [sys.executable, "-m", *arguments], cwd=elsewhere, stdout=subprocess.DEVNULL
        )
        try:
            _wait_for(server, port)
            yield f"http://127.0.0.1:{port}/", server
        finally:
            server.kill()
            server.wait()


def _wait_for(server, port):
    deadline = time.monotonic() + TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError("the dashboard did not start")


@contextmanager
def browsing():
    from playwright.sync_api import sync_playwright

    if not chromium():
        raise RuntimeError("chromium is not on PATH: install it, or set CHROMIUM to the program")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, theme="light"):
    page = browser.new_context(viewport=SCREEN, color_scheme=theme).new_page()
    page.set_default_timeout(1000 * TIMEOUT_S)
    return page


def settle(page):
    page.wait_for_function(_SETTLED, polling=20)
