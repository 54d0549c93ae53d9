"""Invented runs whose right answers are known. They are never written to results/."""

import base64
import html
import io
import re
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
from matplotlib.image import imread

from suites import store

START = datetime(2026, 1, 1, tzinfo=UTC)
BACKWARD = "embedding/small/backward/float32/int64"
STEP = {"suite": "training_step", "suite_kind": "study", "phase": "step", "optimizer": "sgd"}


def row(impl, ms=1.0, *, suite="embedding", workload="small", phase="backward", option="", **changes):
    time, same = ms / 1e3, changes.get("deterministic", True)
    dtype, index_dtype = changes.get("dtype", "float32"), changes.get("index_dtype", "int64")
    case = "/".join(filter(None, (suite, workload, option, phase, dtype, index_dtype)))
    return {
        **{"suite": suite, "case": case, "workload": workload, "phase": phase, "impl": impl, "status": "ok"},
        **{
            "dtype": dtype,
            "index_dtype": index_dtype,
            "rows": 1000,
            "dim": 64,
            "lookups": 4096,
            "hottest_share": 0.01,
            "ragged": False,
        },
        **{"time_median_s": time, "time_low_s": 0.99 * time, "time_high_s": 1.01 * time, "floor_s": 5e-4},
        **{
            "deterministic": same,
            "deterministic_repeat": same,
            "deterministic_process": same,
            "distinct_results": 1,
        },
        **{"peak_bytes": 2**20, "digest": "bits", "input_digest": "inputs", "rel_error": 1e-7},
        "samples_s": list(time * np.linspace(0.9, 1.1, 31)),
        "command": f"python -m suites.run -k {case}",
    } | changes


def write(folder, name, rows, *, day=0, **changes):
    run = {
        **{"run_id": name, "started_at": START + timedelta(days=day), "preset": "default", "dirty": False},
        **{
            "commit": f"{day:04d}".ljust(40, "c"),
            "commit_subject": f"Change {day}",
            "torch_version": "2.11.0",
        },
        **{"device": "cpu", "device_name": "Test CPU", "threads": 2, "allocator": "retained"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.parquet"
    store.write(path, [run | entry | changes for entry in rows])
    return path


def ops(ours_ms=1.0):
    """One win, one loss, a wrong row that looks fastest, a crash and a phase that stock lacks."""
    more = {"workload": "more", "lookups": 40_960}
    bags = {"suite": "embedding_bag", "phase": "double_backward"}
    return [
        row("torch", 4),
        row("embedlab", ours_ms, peak_bytes=2**19),
        row("embedlab-index-add", 0.8, deterministic=False),
        row("my-kernel", 0.01, status="wrong", reason="off by one", peak_bytes=1),
        row("torch", 40, **more),
        row("embedlab", 10 * ours_ms, peak_bytes=2**19, **more),
        row("embedlab-index-add", 8, deterministic=False, **more),
        row("my-kernel", 0.1, peak_bytes=1, **more),
        row("torch", 1, suite="gather", phase="forward"),
        row("embedlab", 2, suite="gather", phase="forward"),
        row(
            "fbgemm", suite="gather", phase="forward", status="crashed", reason="SIGSEGV", time_median_s=None
        ),
        row("torch", status="unsupported", reason="no derivative", time_median_s=None, **bags),
        row("embedlab", 3, **bags),
    ]


def studies():
    rows = []
    for share in (0.01, 1.0):
        penalty = {
            "suite": "gradient_penalty",
            "workload": f"hot-{share}",
            "phase": "step",
            "hottest_share": share,
        }
        rows += [row("torch", 4, **penalty), row("embedlab", 2, **penalty)]
        sweep = {
            "suite": "label_smoothing",
            "workload": f"sweep-{share}",
            "op": "gather",
            "share_touched": share,
        }
        rows += [row("torch", 1, **sweep), row("torch-sparse", 10 * share, **sweep)]
    loss = {"suite": "label_smoothing", "op": "loss"}
    rows += [row("torch", 3, **loss), row("torch-sparse", 2, **loss)]
    for index_dtype, size in (("int64", 8), ("int32", 4)):
        rows.append(
            row(
                "torch",
                size,
                suite="index_width",
                op="gather",
                index_dtype=index_dtype,
                index_bytes=size << 20,
            )
        )
    for impl, safe in (("torch", False), ("embedlab-out-of-place", True)):
        rows.append(
            row(impl, suite="max_norm", phase="step", survives_backward=safe, ddp_drift=0.0 if safe else 0.5)
        )
    return rows


def text_of(markup):
    """What a reader sees of some HTML."""
    markup = re.sub(r"<style>.*?</style>", "", markup, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def markup_of(app):
    return "".join(element.proto.body for element in app.get("html"))


def shown(app):
    return text_of(markup_of(app))


def assert_ends_in(download, figure):
    """Two PNG files. The first is the second under a caption."""
    whole, part = (imread(io.BytesIO(content)) for content in (download, figure))
    assert len(whole) > len(part) and (whole[: -len(part), :, :3] < 1).any()
    assert (whole[-len(part) :] != part).any(axis=-1).mean() < 1e-4


def figures_in(markup):
    """The text of each figure. Parsing also proves that it is well-formed SVG."""
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', markup)
    trees = (ElementTree.fromstring(base64.b64decode(image)) for image in images)
    return [[node.text for node in tree.iterfind(".//{*}text")] for tree in trees]
