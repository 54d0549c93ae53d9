"""The gap benchmark replays the right reads. Its times are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.gaps import replay
from suites.catalog import registry
from suites.engine.trial import make_batches
from suites.model.cases import Case, Workload

LOAD = Workload("load", 500, 32, 2048, zipf=1.05, bag_size=8, ragged=True)


def batch(suite, phase, **options):
    registry.load()
    return make_batches(Case(suite, LOAD, phase, options=options), "cpu", 1)[0]


def test_a_backward_reads_each_upstream_row_once_by_table_row():
    inputs = batch("embedding", "backward")
    pieces = replay.kernel_reads(inputs)[-1]
    order = pieces.starts // 128
    assert pieces.tensor is inputs.upstream
    assert pieces.size == 128
    assert sorted(order.tolist()) == list(range(2048))
    assert (inputs.args[0][order].diff() >= 0).all()


def test_a_bag_backward_reads_each_bag_once_for_each_entry():
    inputs = batch("embedding_bag", "backward", mode="sum")
    sizes = inputs.args[2].diff(append=torch.tensor([2048]))
    assert torch.equal((replay.kernel_reads(inputs)[-1].starts // 128).bincount(minlength=len(sizes)), sizes)


@pytest.mark.parametrize("layout", ["dim0", "dim1"])
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_elementwise_gather_reads_whole_tensors(layout, phase):
    reads = replay.kernel_reads(batch("gather", phase, layout=layout))
    assert len(reads) == 2
    for pieces in reads:
        assert torch.equal(pieces.starts.sort().values, torch.arange(len(pieces.starts)) * pieces.size)
        assert 0 <= pieces.tensor.nbytes - len(pieces.starts) * pieces.size < 4096


def test_the_command_prints_a_line_for_each_dense_case():
    flags = [
        "--preset",
        "smoke",
        "--suite",
        "embedding,embedding_bag,gather",
        "--min-mb",
        "0",
        "--rounds",
        "1",
    ]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.gaps", *flags], text=True, cwd=Path(__file__).parents[2]
    )
    cases = {line.split("`")[1]: line.split("|")[2:-1] for line in output.splitlines() if "`" in line}
    assert {case.split("/")[0] for case in cases} == {"embedding", "embedding_bag", "gather"}
    for case, cells in cases.items():
        assert "sparse" not in case
        assert len([float(cell) for cell in cells if cell.strip()]) == (6 if "max_norm" in case else 8)
