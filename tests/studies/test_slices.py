"""The suites of index_select, index_add and scatter_add, and the graph network."""

import numpy as np
import pandas as pd
import pytest

import embedlab
from suites import results
from suites.engine import trial
from suites.inputs import seeded, workloads
from suites.results import findings
from tests.studies.helpers import tasks
from tests.suite.helpers import examine, plan

OPS = "--suite=index_select,index_add,scatter_add"


def test_both_ways_in_give_the_same_bits_and_nothing_reaches_stock():
    for task in tasks(OPS):
        embedlab.coverage(reset=True)
        first, second = (examine(task.case, impl) for impl in ("embedlab", "embedlab-enable"))
        assert (first.status, second.status) == ("ok", "ok")
        assert first.digest == second.digest
        served = embedlab.coverage().values()
        assert served and not any(calls.stock for calls in served)


def test_the_graph_network_runs_all_its_lookups_on_our_kernels():
    (task,) = tasks("--suite=graph_network")
    prepared = trial.prepare(task.case, "embedlab-enable", "cpu")
    embedlab.coverage(reset=True)
    prepared.result()
    counts = {op: (calls.ours, calls.stock) for op, calls in embedlab.coverage().items()}
    assert counts == {"index": (2, 0), "index_add": (3, 0), "index_select": (2, 0), "index_put": (2, 0)}


def test_the_default_preset_races_both_workloads_and_indexing():
    listed = plan(OPS)
    for op in ("index_select", "index_add", "scatter_add"):
        names = {task.case.workload.name.partition("-")[0] for task in listed if task.case.suite == op}
        assert names >= {"graph", "routing"}
    assert all("torch-indexing" in task.impls for task in listed if task.case.suite != "scatter_add")


@pytest.mark.parametrize(("device_type", "lookups"), [("cpu", 250_000), ("cuda", 8_000_000)])
def test_the_default_preset_races_sums_with_half_of_all_indices_on_one_row(device_type, lookups):
    cases = [t.case for t in plan(device_type=device_type) if t.case.workload.name.startswith("hot-row")]
    assert [(case.suite, case.phase) for case in cases] == [
        ("embedding", "backward"),
        ("scatter_add", "forward"),
    ]
    (load,) = {case.workload for case in cases}
    assert (load.lookups, load.dim) == (lookups, 128)
    counts = np.sort(np.bincount(next(seeded.lookups(load)).indices))
    assert counts[-1] / lookups == pytest.approx(0.5, abs=0.01) and counts[-2] < 30


@pytest.mark.parametrize(("device_type", "width"), [("cpu", 1_024), ("cuda", 4_096)])
def test_the_default_preset_races_the_experts_combine_in_bfloat16(device_type, width):
    cases = [task.case for task in plan("-k", "moe-combine", device_type=device_type)]
    assert [(case.suite, case.dtype, case.workload.dim, case.options["layout"]) for case in cases] == [
        (op, "bfloat16", width, "routed") for op in ("index_add", "scatter_add")
    ]


def test_each_token_has_k_different_experts_and_is_dispatched_to_each():
    load = workloads.SMALL_ROUTING
    experts = seeded.routes(load, workloads.EXPERTS, "routes 0")
    assert experts.shape == (128, 4) and all(len(set(row)) == 4 for row in experts)
    (task,) = tasks("--suite=index_add", "-k", "routed")
    tokens = trial.make_batches(task.case, "cpu", 1)[0].args[2].numpy()
    by_expert = [np.flatnonzero((experts == expert).any(1)) for expert in range(workloads.EXPERTS)]
    assert tokens.tolist() == np.concatenate(by_expert).tolist()


def test_the_finding_sets_enable_against_stock_as_it_is():
    rows = pd.DataFrame(
        {
            "impl": ["torch", "torch-deterministic", "embedlab-enable"],
            "origin": ["stock", "stock", "ours"],
            "time_median_s": [2.0, 3.0, 0.5],
            "distinct_results": [5, 1, 1],
        }
    ).assign(suite="graph_network", case="step", status="ok", dtype="float32", peak_bytes=np.nan)
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, *results.COLUMNS])))
    found = findings.finding("graph_network", rows)
    assert found.answer.startswith("Under embedlab.enable(), the step is 4")
    assert dict(found.figures)["torch"].endswith("5 distinct results")
    assert findings.finding("graph_network", rows[1:]).answer.startswith("No finding")
