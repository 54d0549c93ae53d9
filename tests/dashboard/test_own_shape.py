"""From a reader's own shape to the nearest cases, the winner's code, and a command that measures it."""

import math
import random
import shlex
import sys

import pytest

from dashboard.filters import Filters
from suites.catalog import registry
from suites.catalog.ops.base import OpSuite
from suites.model.cases import DTYPE_BYTES
from tests.dashboard.helpers import row, shown, write
from tests.dashboard.recorder import look, view_of
from tests.suite.helpers import plan, start

SIZES = ("rows", "dim", "lookups")
registry.load()
OPS = [name for name, suite in registry.SUITES.items() if isinstance(suite, OpSuite)]


def ask(view, **shape):
    return look(view, "shape", **{f"my_{name}": value for name, value in shape.items()})


def draw(chance):
    sizes = {name: round(10 ** chance.uniform(1, 6)) for name in SIZES}
    return sizes | {"dtype": chance.choice(["float32", "bfloat16"])}


@pytest.mark.parametrize("seed", range(6))
def test_the_nearest_cases_and_their_winners_whatever_the_filters(tmp_path, seed):
    chance, rows, codes = random.Random(seed), [], {}
    mine, shapes = draw(chance), [draw(chance) for _ in range(8)]
    for n, shape in enumerate(shapes):
        for phase in ("forward", "backward"):
            ms = chance.choice([0.5, 2])
            rows += [
                row(i, t, workload=f"w{n}", phase=phase, **shape) for i, t in (("torch", 1), ("embedlab", ms))
            ]
            codes[rows[-1]["case"]] = (
                "embedlab.embedding(...)" if ms < 1 else "torch.nn.functional.embedding(...)"
            )
    decoys = ({"suite": "gather"}, {"option": "padded", "padding_idx": 0}, {"status": "skipped"})
    write(tmp_path, "run", rows + [row("torch", **mine, **decoy) for decoy in decoys])

    def distance(entry):
        factors = (max(entry[name], mine[name]) / min(entry[name], mine[name]) for name in SIZES)
        return math.prod(factors) * (1 if entry["dtype"] == mine["dtype"] else 2)

    page = ask(view_of(tmp_path, Filters({"impl": ["torch"]}, "w1")), **mine)
    expected = []
    for phase, answer in zip(("forward", "backward"), page.answers, strict=True):
        near = sorted((entry for entry in rows[::2] if entry["phase"] == phase), key=distance)[:3]
        expected += [(entry["case"], codes[entry["case"]]) for entry in near]
        assert codes[near[0]["case"]] in answer and f"{near[0]['rows']:,} rows" in answer
    assert [(line[0].text, line[2].text) for line in page.lines] == expected
    assert bool(page.sentences("warning")) == (min(map(distance, rows)) > 8)


@pytest.mark.parametrize("op", OPS)
def test_the_command_plans_exactly_that_shape_for_every_op_and_dtype(tmp_path, op):
    bags = op == "embedding_bag"
    theirs = "python -m suites.run --device=cuda:7 --trace=ids.npy"
    write(tmp_path / "reference", "run", [row("torch", suite=op, bags=8 if bags else None, command=theirs)])
    for dtype in DTYPE_BYTES:
        shape = {"rows": 50_257, "dim": 24, "lookups": 1_001}
        (command,) = ask(view_of(tmp_path), op=op, dtype=dtype, bag_size=7, **shape).commands
        cases = [task.case for task in plan(*shlex.split(command)[3:])]
        assert cases and "cuda" not in command
        for case in cases:
            assert (case.suite, case.dtype) == (op, dtype) and (case.workload.bag_size == 7) == bags
            assert {name: getattr(case.workload, name) for name in SIZES} == shape


def test_running_the_command_puts_that_shape_on_the_page(tmp_path):
    folder, shape = tmp_path / "results", {"rows": 300, "dim": 12, "lookups": 70, "dtype": "bfloat16"}
    write(
        folder,
        "old",
        [row("torch", suite="index_add", command="python -m suites.run --device=cpu --threads=1")],
    )
    (command,) = ask(view_of(folder), **shape).commands
    process = start([sys.executable, *shlex.split(command)[1:]], cwd=tmp_path)
    output = process.communicate()
    assert process.returncode == 0, output
    page = ask(view_of(folder), **shape)
    assert len(page.answers) == 2 and all("has your shape" in answer for answer in page.answers)
    assert any(
        "Another run has this shape" in text for text in ask(view_of(folder, run="old"), **shape).sentences()
    )


@pytest.mark.parametrize("bad", ["0", "-3", "1e6", "<b>", "9" * 5000, "²"], ids=lambda bad: bad[:5])
def test_a_size_in_a_link_that_is_no_size_is_named(visit, results, bad):
    app = visit(results, page="shape", my_rows=bad, my_dim="7")
    assert "is not a whole number" in shown(app) and "--rows=100000 --dim=7 " in shown(app)


def test_a_typed_size_goes_to_the_url_and_the_command(visit, results):
    app = visit(results, page="shape").number_input(key="my_lookups").set_value(77).run()
    assert app.query_params["my_lookups"] == "77" and "--lookups=77 " in shown(app)
