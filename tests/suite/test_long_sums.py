"""A long sum's error bound exceeds its answer. What is far from the answer must still never pass as ok."""

import pytest
import torch
from torch.nn import functional

import suites
from benchmarks import targets
from suites import store
from suites.catalog import registry
from suites.cli import summary
from suites.engine.worker import Worker
from suites.model.cases import Case, Task, Workload
from suites.model.config import Settings
from suites.results import advice, ranking
from suites.results.gates import failed_gates
from tests.dashboard.helpers import row, write

STOCK = {"embedding": functional.embedding, "embedding_bag": functional.embedding_bag}
HOT = Workload("hot", 2, 8, 16_384)
ONE_BAG = Workload("one-bag", 2, 8, 16_384, bag_size=16_384)  # whose terms repeat, so that stock stalls
SUMS = [
    Case("embedding", HOT, "backward", "bfloat16"),
    Case("embedding", HOT, "step", "float16"),
    Case("embedding", HOT, "backward", "bfloat16", options={"scale_grad_by_freq": True}),
    Case("embedding", HOT, "backward", "bfloat16", options={"sparse": "returned"}),
    Case("embedding", Workload("million", 1, 2, 2**20), "backward"),
    Case("embedding_bag", HOT, "backward", "bfloat16", options={"mode": "mean"}),
    Case("embedding_bag", ONE_BAG, "backward", "bfloat16", options={"mode": "sum"}),
    Case("embedding_bag", ONE_BAG, "forward", "bfloat16", options={"mode": "mean"}),
    Case("gather", HOT, "backward", "bfloat16", options={"layout": "dim0"}),
    Case("index_select", HOT, "backward", "bfloat16", options={"layout": "rows"}),
    Case("index_add", HOT, "forward", "bfloat16", options={"layout": "rows"}),
    Case("scatter_add", HOT, "forward", "float16", options={"layout": "rows"}),
]
SPOILERS = {
    "zeros": torch.zeros_like,
    "thousands": lambda result: torch.full_like(result, 1000),
    "ones": torch.ones_like,
    "negated": torch.neg,
    "a-fifth-short": lambda result: 0.8 * result,
}


def spoilt(case, spoil):
    """Stock's op, with `spoil` applied to the result that the case's phase gives."""
    op = STOCK.get(case.suite) or getattr(torch, case.suite)

    def watched(operand):
        if torch.is_tensor(operand) and operand.requires_grad:
            operand = operand.view_as(operand)
            operand.register_hook(spoil)
        return operand

    def call(*args, **kwargs):
        output = op(*map(watched, args), **kwargs)
        return spoil(output) if case.phase == "forward" else output

    return call


def checked(case):
    names = [name for name, impl in registry.IMPLEMENTATIONS[case.suite].items() if impl.enters(case)]
    names = [name for name in names if not registry.IMPLEMENTATIONS[case.suite][name].peer]
    return Worker(Settings("cpu", torch.get_num_threads(), "system", "smoke")).check(Task(case, tuple(names)))


@pytest.mark.parametrize("case", SUMS, ids=lambda case: case.id)
def test_garbage_is_wrong_and_an_honest_sum_is_not(case, own_registry, monkeypatch):
    monkeypatch.setattr("suites.engine.examine.REPEATS", 2)
    for name, spoil in SPOILERS.items():
        suites.implementation(name, case.suite, sum_order="atomic")(spoilt(case, spoil))
    suites.implementation("strict-zeros", case.suite, strict=True)(spoilt(case, torch.zeros_like))
    found = checked(case)
    if case.workload is ONE_BAG:  # no sum of its terms is short, so this looks like an earlier stall
        assert not found.pop("a-fifth-short").ok
    planted = [name for name in (*SPOILERS, "strict-zeros") if name in found]
    assert {name: found.pop(name).status for name in planted} == dict.fromkeys(planted, "wrong")
    assert found["embedlab"].ok
    for name, each in found.items():
        assert each.measured, (name, each.reason)
        assert not each.ok or each.rel_error <= 0.05, name


def test_a_gradient_of_zeros_is_wrong_in_bfloat16():
    functions = {"zeros": spoilt(SUMS[0], torch.zeros_like), "as-stock": functional.embedding}
    shape = {"rows": 2, "dim": 64, "lookups": 16_384}
    rows = suites.race(functions, "embedding", **shape, dtype="bfloat16", phases=["backward"], device="cpu")
    rows = rows.set_index("impl")
    assert rows.status["zeros"] == "wrong" and rows.status["embedlab"] == "ok"
    assert set(rows.status[["torch", "as-stock", "embedlab-index-add"]]) == {"inexact"}
    assert rows.speedup.notna().equals(rows.status == "ok")
    assert rows.speedup["embedlab"] == rows.time_median_s["torch"] / rows.time_median_s["embedlab"]


@pytest.fixture
def stalled(tmp_path):
    """A run in which the two fastest rows are inexact."""
    inexact = {"status": "inexact", "rel_error": 0.3}
    rows = [
        row("torch", 2, **inexact),
        row("embedlab-index-add", 1, **inexact),
        row("embedlab", 4),
        row("torch-deterministic", 8),
    ]
    write(tmp_path, "run", rows)
    (path,) = store.list_files(tmp_path)
    return store.read(path), path


def test_an_inexact_row_wins_nothing_and_is_still_the_baseline(stalled):
    rows = ranking.enrich(stalled[0])
    (choice,) = advice.choices(rows)
    assert (choice.impl, choice.gains) == ("embedlab", {"backward": pytest.approx(0.5)})
    assert list(ranking.winners(rows).impl) == ["embedlab"]
    assert list(ranking.duels(rows).impl_rival) == ["torch-deterministic"]
    assert not rows.ruled_out.any()
    (race,) = targets.races(stalled[0]).itertuples()
    assert (race.stock, race.peer_name) == (pytest.approx(0.002), "torch-deterministic")


def test_the_summary_names_the_inexact_rows(stalled, capsys):
    summary.show(*stalled, "dashboard")
    text = " ".join(capsys.readouterr().out.split())
    assert "not ranked: 2 rows of torch and embedlab-index-add" in text and "up to 30%" in text


@pytest.mark.parametrize(
    ("before", "after", "fails"),
    [
        ("ok", "inexact", False),
        (None, "inexact", False),
        ("inexact", "ok", False),
        ("inexact", "wrong", True),
    ],
)
def test_inexact_fails_no_gate(before, after, fails):
    base, head = ({"status": s, "origin": "ours", "sum_order": "atomic"} for s in (before, after))
    assert bool(failed_gates(base if before else None, head, True)) == fails
