"""The edge cases pass what is right, and catch each planted fault."""

import gc

import pytest
import torch
from torch.nn import functional

import suites
from dashboard import report
from suites.catalog import registry
from suites.catalog.ops.edges.shapes import EDGES
from suites.catalog.selection import select
from suites.cli.run import main
from suites.comparison import edges
from suites.engine.worker import Worker
from suites.model.config import CompareConfig, Selection, Settings
from suites.model.errors import UsageError
from tests.suite.helpers import only_run, plan

embedding, bag = functional.embedding, functional.embedding_bag


def as_if_contiguous(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def without(function, keyword):
    return lambda *args, **options: function(*args, **{k: v for k, v in options.items() if k != keyword})


def on_upstream(output, change):
    if output.requires_grad:
        output.register_hook(change)
    return output


def last_of_ties(ids, table, offsets, **options):
    if options != {"mode": "max"} or offsets is None:
        return bag(ids, table, offsets, **options)
    flipped = torch.cat([part.flip(0) for part in ids.tensor_split(offsets[1:].tolist())])
    return bag(flipped, table, offsets, **options)


def whole_vectors_only(ids, table, **options):
    width = table.shape[1]
    return embedding(ids, table, **options) * (torch.arange(width) < (width // 8 * 8 or width))


# Each is right on the timed presets' plain calls. Beside it is a part of the id of a case that catches it.
FAULTS = {
    "embedding": {
        **{
            keyword: without(embedding, keyword)
            for keyword in ("padding_idx", "scale_grad_by_freq", "max_norm", "norm_type")
        },
        "padding_idx=-1": lambda ids, table, padding_idx=None, **rest: embedding(
            ids, table, None if padding_idx == -1 else padding_idx, **rest
        ),
        "transposed/forward": lambda ids, table, **rest: embedding(ids, as_if_contiguous(table), **rest),
        "expanded/forward": lambda ids, table, **rest: embedding(as_if_contiguous(ids), table, **rest),
        "sliced/backward": lambda *args, **rest: on_upstream(embedding(*args, **rest), as_if_contiguous),
        "ids-2d": lambda ids, table, **rest: embedding(ids.flatten(), table, **rest),
        "no-ids": lambda ids, table, **rest: embedding(ids.clamp(max=ids.max()), table, **rest),
        "width-33": whole_vectors_only,
        "float64": lambda ids, table, **rest: embedding(ids, table, **rest).float().to(table.dtype),
    },
    "embedding_bag": {
        **{k: without(bag, k) for k in ("padding_idx", "per_sample_weights", "include_last_offset")},
        "mode=max": without(bag, "mode"),
        "ties": last_of_ties,
    },
    "gather": {"dim=-1": lambda x, dim, index: torch.gather(x, max(dim, 0), index)},
    "index_select": {"3d-dim=1": lambda x, dim, index: torch.index_select(x, dim and -1, index)},
    "index_add": {
        "dim=1": lambda x, dim, index, source, alpha=1: torch.index_add(x, 0, index, source, alpha=alpha),
        "alpha": without(torch.index_add, "alpha"),
        "backward": lambda x, *rest, **alpha: torch.index_add(x.detach() + 0 * x, *rest, **alpha),
    },
    "scatter_add": {
        "duplicates": lambda x, *rest: x + torch.zeros_like(x).scatter(*rest),
        "large-source": lambda x, dim, index, source: torch.scatter_add(
            x, dim, index, source.flatten()[: index.numel()].view(index.shape)
        ),
    },
}


def outcomes(*flags):
    """Each row of the edges preset, checked in this process."""
    worker = Worker(Settings("cpu", torch.get_num_threads(), "system", "edges"))
    gc.freeze()  # or the collection after each case costs more than the case
    try:
        for task in plan("--preset=edges", *flags):
            yield from ((task.case, name, found) for name, found in worker.check(task).items())
    finally:
        gc.unfreeze()


def is_a_known_fault_of_stock(case):
    if "scale_grad_by_freq" in case.options:
        return case.phase == "double_backward" or case.suite == "embedding_bag"
    if case.suite == "embedding_bag":
        return case.phase == "double_backward"
    return "expanded" in case.id and case.index_dtype == "int32"


@pytest.mark.parametrize("op", EDGES)
def test_we_are_right_on_every_edge_and_so_is_stock_but_for_its_known_faults(op):
    for case, name, found in list(outcomes(f"--suite={op}")):
        excused = not registry.IMPLEMENTATIONS[op][name].ours and is_a_known_fault_of_stock(case)
        assert found.ok or excused, (case.id, name, found.reason)


@pytest.mark.parametrize(("op", "part"), [(op, part) for op in FAULTS for part in FAULTS[op]])
def test_a_planted_fault_is_caught(op, part, own_registry):
    suites.implementation("planted", op)(FAULTS[op][part])
    rows = list(outcomes(f"--suite={op}", "--impl=torch,planted", "-k", part))
    right_on_stock = {case.id for case, name, found in rows if name == "torch" and found.ok}
    statuses = {found.status for case, name, found in rows if name == "planted" and case.id in right_on_stock}
    assert ("crashed" if part == "no-ids" else "wrong") in statuses


def test_a_run_times_nothing_and_stocks_faults_do_not_fail_it(tmp_path, capsys):
    runs = tmp_path / "runs"
    flags = ["--preset=edges", "--device=cpu", "-k", "embedding/edge-plain", f"--out={runs}"]
    assert main(flags) == 0
    rows = only_run(runs)
    assert rows.case.nunique() == rows.cases_planned[0] and rows.time_median_s.isna().all()
    assert set(rows.status[rows.origin == "ours"]) == {"ok"}
    assert f"Checked {rows.case.nunique()} edge cases" in capsys.readouterr().out
    assert report.main([str(runs), "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "edge cases, without timing" in page and "No implementation finished" not in page


def test_the_edges_take_no_other_shape():
    with pytest.raises(UsageError, match="cannot go with --rows"):
        plan("--preset=edges", "--rows=5")


def test_a_race_tries_the_edges_that_fit_its_call():
    def declines(x, dim, index, source):
        if dim:
            raise suites.Unsupported("only rows")
        return x.index_add(0, index, source)

    functions = {
        "no-alpha": lambda x, dim, index, source: x.index_add(dim, index, source),
        "no-dim": lambda x, dim, index, source: x.index_add(0, index, source),
        "declines": declines,
    }
    shape = {"rows": 9, "dim": 4, "lookups": 20, "phases": ["forward"], "device": "cpu"}
    rows = suites.race(functions, "index_add", **shape).set_index("impl")
    assert rows.status[list(functions)].tolist() == ["ok", "wrong", "ok"]
    assert "edge-dim=1" in rows.reason["no-dim"] and rows.speedup.isna()["no-dim"]
    assert set(suites.race(functions, "index_add", **shape, edges=False).status) == {"ok"}


def test_a_race_keeps_its_own_options_on_the_edges():
    def sums(ids, table, offsets, mode, padding_idx):
        return bag(ids, table, offsets, mode="sum", padding_idx=padding_idx)

    shape = {"rows": 50, "dim": 4, "lookups": 20, "bag_size": 4, "device": "cpu"}
    assert set(suites.race({"sums": sums}, "embedding_bag", **shape, padding_idx=49).status) == {"ok"}


def test_a_comparison_adds_the_edges_of_its_ops():
    def edge_ops(asked):
        return {task.case.suite for task in select(asked, "cpu") if task.case.workload.edge}

    assert edge_ops(CompareConfig()) == edge_ops(CompareConfig(preset="gate")) == set(EDGES)
    assert edge_ops(CompareConfig(suite=["index_add"], rows=100)) == {"index_add"}
    assert not edge_ops(CompareConfig(keywords=["small"])) and not edge_ops(Selection(preset="smoke"))


def test_a_comparison_lists_only_the_edges_that_newly_fail():
    statuses = {"timed": "ok ok", "right": "ok ok", "broken": "ok wrong", "lost": "ok unsupported"}
    statuses["old"] = "wrong wrong"
    base, head = (
        {
            (case, "mine"): {"status": both.split()[side], "origin": "plugin", "sum_order": "unstated"}
            for case, both in statuses.items()
        }
        for side in (0, 1)
    )
    (note,) = edges.drop_unchanged(base, head, {"right", "broken", "lost", "old"})
    assert [case for case, _ in head] == [case for case, _ in base] == ["timed", "broken", "lost"]
    assert "4 edge cases" in note and "both sides: 1 row" in note
