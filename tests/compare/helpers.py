import subprocess

from suites import store
from suites.results import released


def row(case="embedding/small/backward", impl="embedlab", time=1e-3, **changes):
    return {
        "run_id": "run",
        "commit": "c" * 40,
        "device": "cpu",
        "device_name": "Some CPU",
        "torch_version": "2.11.0",
        "threads": 2,
        "allocator": "retained",
        "suite": case.split("/")[0],
        "case": case,
        "impl": impl,
        "status": "ok",
        "time_median_s": time,
        "time_low_s": 0.99 * time,
        "time_high_s": 1.01 * time,
        "peak_bytes": 4096,
        "deterministic": True,
        "digest": "aa",
        "input_digest": "in",
        "rel_error": 1e-7,
    } | changes


def run(*rows):
    return released.upgrade(store.to_table(rows)).to_pandas()


def git(repo, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    command = ["git", "-C", repo, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(repo, tag):
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message", tag)
    git(repo, "tag", "--no-sign", tag)
