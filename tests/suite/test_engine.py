"""A run and a comparison share one worker, so they judge an implementation alike."""

import shutil
import sys
from dataclasses import replace

import pytest

from suites import store
from suites.catalog import registry
from suites.catalog.selection import select
from suites.engine.trial import make_batches
from suites.model.config import Selection
from suites.model.measurement import Measurement
from suites.results.comparisons import list_comparisons, read_comparison
from suites.results.unpaired import compare_runs
from tests.compare.helpers import commit, git
from tests.suite.helpers import FORWARD, ROOT, SMALL, only_run, plan, start

OURS = """
def embedding(indices, weight):
    raise NotImplementedError("no kernel")
"""
PLUGIN = """
import gc, itertools, time, suites

calls = itertools.count()
plant = lambda function: suites.implementation(function.__name__, "embedding")(function)

@plant
def scribbles(indices, weight):
    result = weight[indices]
    weight.mul_(1)
    return result

@plant
def dawdles(indices, weight):
    # Past --timeout together, and far within it each. The timing, which turns gc off, is spared.
    time.sleep(0.8 if next(calls) < 6 and gc.isenabled() else 0)
    return weight[indices]

@plant
def hangs(indices, weight):
    time.sleep(3600)

@plant
def lacks(indices, weight):
    raise NotImplementedError("no kernel")
"""
STATUSES = {
    "embedlab": "crashed",
    "scribbles": "wrong",
    "dawdles": "ok",
    "hangs": "timeout",
    "lacks": "unsupported",
}


def command(folder, module, *flags, kernels=ROOT / "kernels"):
    process = start([sys.executable, "-m", module, *flags], folder, env={"PYTHONPATH": f"{ROOT}:{kernels}"})
    printed, errors = process.communicate()
    return process.returncode, printed + errors


def test_both_commands_give_each_fault_the_same_status(tmp_path):
    shutil.copytree(ROOT / "kernels/embedlab", tmp_path / "kernels/embedlab")
    with (tmp_path / "kernels/embedlab/__init__.py").open("a") as package:
        package.write(OURS)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    git(tmp_path, "init")
    commit(tmp_path, "base")
    flags = [*SMALL, "-k", FORWARD, "--plugin=plugin.py", f"--impl=torch,{','.join(STATUSES)}", "--timeout=4"]
    code, output = command(tmp_path, "suites.run", *flags, kernels=tmp_path / "kernels")
    assert code == 1, output
    assert only_run(tmp_path / "results").set_index("impl").status.to_dict() == STATUSES | {"torch": "ok"}

    flags.remove("--retime=0")
    code, output = command(
        tmp_path, "suites.compare", "base", *flags, "--threshold=100000%", "--budget=0.001"
    )
    assert code == 0, output
    table = read_comparison(*list_comparisons(tmp_path / "results")).set_index("impl")
    assert table.base_status.to_dict() == table.head_status.to_dict() == STATUSES | {"torch": "ok"}


OWN_PHASE = """
import torch
from suites.catalog.phases import Phase
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import Suite, implementation, suite
from suites.inputs import seeded
from suites.model.cases import Case, Workload

TABLES = [Workload("users", 50, 4, 30), Workload("items", 70, 4, 20)]


@suite("counting")
class Counting(Suite):
    phases = {"twice": Phase(lambda call, inputs, grad: lambda: call.forward() + call.forward(), False)}

    def cases(self, request):
        yield Case(self.name, Workload.of_tables("two", TABLES, calls=3), "twice")

    def inputs(self, case, device):
        for step in seeded.steps(case.workload):
            yield Inputs(case, tuple(torch.tensor(batch.indices) for call in step for batch in call))

    def reference(self, inputs):
        return [Expected(torch.tensor(2.0 * 3 * 50))]


implementation("torch", "counting", phases=["twice"])(lambda *all: torch.ones_like(torch.cat(all)).sum())
"""


def test_a_suite_supplies_its_own_phase_over_several_tables_and_calls(tmp_path):
    (tmp_path / "plugin.py").write_text(OWN_PHASE)
    code, output = command(tmp_path, "suites.run", *SMALL, "--suite=counting", "--plugin=plugin.py")
    assert code == 0 and "counting twice" in output, output
    (row,) = only_run(tmp_path / "results").itertuples()
    assert (row.status, row.tables, row.calls, row.rows, row.lookups) == ("ok", 2, 3, 120, 50)


def test_a_stock_only_op_is_one_new_file(tmp_path):
    shutil.copytree(ROOT / "suites", tmp_path / "suites")  # the command imports the current folder's
    example = (ROOT / "docs/extending.md").read_text().rpartition("```python")[2].partition("```")[0]
    (tmp_path / "suites/catalog/ops/take.py").write_text(example)
    code, output = command(tmp_path, "suites.run", *SMALL, "-k", FORWARD, "-k", "take/", "--impl=torch")
    assert code == 0 and "take forward" in output and "embedding forward" in output, output

    rows = only_run(tmp_path / "results")
    assert rows[["suite_kind", "origin", "status"]].drop_duplicates().values.tolist() == [
        ["op", "stock", "ok"]
    ]
    changed = rows.assign(digest=rows.digest.where(rows.suite != "take", "other"))
    reasons = compare_runs(rows, changed).set_index("suite").reason
    assert reasons.str.contains("bits changed").to_dict() == {"take": True, "embedding": False}

    assert command(tmp_path, "dashboard.report")[0] == 0
    overview = (tmp_path / "report.html").read_text(encoding="utf-8").partition('<h2 id="races">')[0]
    assert "<td>take</td>" in overview and "<td>embedding</td>" in overview


@pytest.mark.parametrize(("declared", "gates"), [("unstated", ["determinism"]), ("atomic", [])])
def test_a_plug_ins_role_is_declared_and_not_read_from_its_name(tmp_path, own_registry, declared, gates):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        f'import suites\nsuites.implementation("x-index-add", "embedding", sum_order="{declared}")(id)'
    )
    (task,) = plan("--preset=smoke", "-k", FORWARD, f"--plugin={plugin}")
    before = Measurement("ok", deterministic=True, digest="one")
    base, head = (
        store.to_table([{"run_id": "r", **registry.row(task.case, "x-index-add", found)}]).to_pandas()
        for found in (before, replace(before, deterministic=False))
    )
    assert base.origin[0] == "plugin"
    assert list(compare_runs(base, head).gates[0]) == gates


def test_no_built_in_suite_overwrites_a_column_of_its_case():
    for task in plan("--preset=smoke"):
        row = registry.row(task.case, task.impls[0])
        described = make_batches(task.case, "cpu", 1)[0].columns
        assert not set(row) & set(described) and set(row) | set(described) <= set(store.COLUMNS), task.case.id


@pytest.mark.parametrize(
    "asked",
    [
        Selection(suite=["gather"]),
        Selection(keywords=["max", "int32"], impl=["embedlab"]),
        Selection(impl=["torch"]),
    ],
)
def test_one_filter_serves_cases_and_stored_rows(tmp_path, asked):
    def rows(selection):
        tasks = select(replace(selection, preset="smoke"), "cpu")
        return [
            {"run_id": "r", "status": "ok", **registry.row(t.case, name)} for t in tasks for name in t.impls
        ]

    store.write(tmp_path / "run.parquet", rows(Selection()))
    kept = compare_runs(*[store.read(tmp_path / "run.parquet")] * 2, asked=asked)
    assert sorted(zip(kept.case, kept.impl, strict=True)) == sorted(
        (r["case"], r["impl"]) for r in rows(asked)
    )
