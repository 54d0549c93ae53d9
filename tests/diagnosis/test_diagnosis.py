"""suites.diagnose. Steps here are real, but where a test needs a speed it plants one far above any noise."""

import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import embedlab
import suites
from suites.cli import run
from suites.diagnosis import remedies, shares
from suites.model.errors import UsageError
from suites.results import diagnoses, diagnosis_text
from suites.results.diagnoses import Outcome
from tests.optional import require
from tests.suite.helpers import ROOT

OURS, STOCKS = "coalesced gradients with embedlab.optim and embedlab.enable()", "torch's sparse gradients"
PAUSE_S = 1000


class Model(nn.Module):
    def __init__(self, tied=False):
        super().__init__()
        self.towers = nn.ModuleDict({"it's <b>": nn.Embedding(500, 8), "bags": nn.EmbeddingBag(300, 8)})
        self.head, self.tied = nn.Linear(8, 1), tied

    def forward(self):
        words, bags = self.towers.values()
        x = words(torch.randint(500, (16,))) + bags(torch.randint(300, (16, 3)))
        x = x[torch.randint(16, (9,))]
        return self.head(x).square().mean() + ((x @ words.weight.T).mean() if self.tied else 0)


def builder(tied=False):
    def build():
        model = Model(tied)
        return model, torch.optim.Adagrad(model.parameters(), lr=0.01)

    return build


def step(model, optimizer):
    for _ in range(2):
        model().backward()
    optimizer.step()
    optimizer.zero_grad()


def rows_of(report):
    return report.rows.set_index("remedy")


def test_every_remedy_is_measured_and_reaches_the_same_parameters(tmp_path):
    torch.manual_seed(5)
    state, report = torch.get_rng_state(), suites.diagnose(builder(), step, out=tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    assert (embedlab.takeover.depth(), torch.are_deterministic_algorithms_enabled()) == (0, False)

    rows, sites = rows_of(report), report.sites.set_index("site")
    assert (list(rows.status), report.reproducible) == (["ok"] * 6, True)
    assert (rows.difference[1:] < 1e-3).all() and (rows.peak_bytes > 0).all() and rows.reproducible.all()
    assert (rows.speedup_low[1:] <= rows.speedup[1:]).all() and (rows.pairs[1:] == 2).all()
    assert "embedlab.enable()" in rows.code[OURS]  # for x[index], which no module makes
    line = Model.forward.__code__.co_firstlineno + 3
    assert sites.op.to_dict() == {
        "towers.it's <b>": "embedding",
        "towers.bags": "embedding_bag",
        f"test_diagnosis.py:{line}": "index_select",
    }
    assert (sites.loc[["towers.bags", "towers.it's <b>"]].filter(like="_s") > 0).all(axis=None)
    assert set(sites.calls) == {2} and 0 < report.lookup_share <= 1

    stored = diagnoses.read(report.path)
    assert diagnoses.list_diagnoses(tmp_path) == [report.path]
    assert diagnosis_text.as_text(stored) == str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "'s <b>" not in report._repr_html_()


@pytest.fixture
def pause(monkeypatch):
    """Puts the shares' clock forward by more than any real delay."""
    pauses = []
    monkeypatch.setattr(shares, "perf_counter", lambda: time.perf_counter() + PAUSE_S * len(pauses))
    return lambda *_: pauses.append(None)


@pytest.mark.parametrize("part", diagnoses.PARTS)
def test_time_is_charged_to_the_part_that_took_it(part, monkeypatch, plant, untimed, pause):
    def build():
        table = nn.Embedding(9, 2)
        optimizer = torch.optim.SGD([table.weight], lr=0.1)
        if part == "accumulation":
            table.weight.register_post_accumulate_grad_hook(pause)
        if part == "update":
            optimizer.register_step_pre_hook(lambda *_: (table.weight.grad is not None and pause()) or None)
        return table, optimizer

    def step(table, optimizer):
        pause()
        out = table(torch.tensor([1]))
        if part == "backward":
            out.grad_fn.register_hook(pause)
        out.sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    if part == "forward":
        original = torch.embedding
        monkeypatch.setattr(torch, "embedding", lambda *args: (pause(), original(*args))[1])
    plant()
    (site,) = suites.diagnose(build, step, out=None, steps=6).sites.to_dict("records")
    pauses = {name: round(site[f"{name}_s"] / PAUSE_S) for name in diagnoses.PARTS}
    assert pauses == {name: int(name == part) for name in diagnoses.PARTS}


@pytest.mark.parametrize(("stalls_in", "lookups", "data"), [("logging", 1 / 2, 0), ("data", 1 / 12, 10 / 12)])
def test_one_stall_does_not_decide_the_shares_unless_it_waits_for_data(
    stalls_in, lookups, data, plant, untimed, pause
):
    def stall(where):
        for _ in range(30 * (where == stalls_in and len(taken) == 5)):
            pause()

    def step(model, optimizer):
        taken.append(None)
        list(DataLoader([0], collate_fn=lambda _: stall("data")))
        out = model.towers["bags"](torch.tensor([[1]]))
        out.grad_fn.register_hook(pause)
        out.sum().backward()
        optimizer.step()
        pause()
        stall("logging")

    taken = []
    plant()
    report = suites.diagnose(builder(), step, out=None, steps=6)
    assert (report.lookup_share, report.data_share) == pytest.approx((lookups, data), abs=0.01)


def test_a_tied_table_stays_dense_and_the_pasted_lines_run_on_their_own(untimed):
    code = rows_of(suites.diagnose(builder(tied=True), step, out=None)).code[OURS]
    model, optimizer = builder(tied=True)()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    exec(code, {"model": model, "optimizer": optimizer})
    embedlab.disable()
    assert [table.sparse for table in model.towers.values()] == [False, True]
    with torch.profiler.profile() as profile:
        step(model, optimizer)
    scheduler.step()
    assert "embedlab::update_" in {event.key for event in profile.key_averages()}
    assert optimizer.param_groups[0]["lr"] == 0.005


def test_stocks_fused_adam_races_ours(untimed):
    def build():
        model = Model()
        return model, torch.optim.AdamW(model.parameters())

    rows = rows_of(suites.diagnose(build, step, out=None))
    assert rows.status["torch's fused optimizer"] == rows.status[OURS] == "ok"
    model, optimizer = build()
    exec(rows.code["torch's fused optimizer"], {"optimizer": optimizer})
    with torch.profiler.profile() as profile:
        step(model, optimizer)
    assert "aten::_fused_adamw_" in {event.key for event in profile.key_averages()}


def test_updates_below_a_rounding_make_no_remedy_wrong(untimed):
    def build():
        table = nn.Embedding.from_pretrained(torch.full((4, 8), 1.5), freeze=False)
        return table, torch.optim.SGD(table.parameters(), lr=4e-8)

    def step(table, optimizer):
        table(torch.zeros(3, dtype=torch.long)).sum().backward()  # only the sum of the three moves the row
        optimizer.step()
        optimizer.zero_grad()

    row = rows_of(suites.diagnose(build, step, out=None)).loc[STOCKS]
    assert (row.status, row.same_bits) == ("ok", False)


def test_a_remedy_that_fails_or_goes_astray_is_a_row(plant):
    planted = [
        remedies.Remedy("breaks", ("model.head = None",), context=embedlab.enabled),
        remedies.Remedy("strays", ("optimizer.param_groups[0]['lr'] *= 1.1",)),
    ]
    plant(*planted)
    report = suites.diagnose(builder(), step, out=None)
    assert list(report.rows.status) == ["ok", "crashed", "wrong"]
    assert (report.best_speedup, report.code, embedlab.takeover.depth()) == (1, "", 0)
    assert "Failed (crashed): breaks, because TypeError" in str(report)


INDEX = torch.tensor([2, 0, 2])


@pytest.mark.filterwarnings("ignore:.*index_reduce")
@pytest.mark.parametrize(
    ("op", "call"),
    [
        ("scatter_reduce", lambda x: torch.zeros(3, 3).scatter_reduce_(0, INDEX.expand(3, 3), x, "amax")),
        ("index_reduce", lambda x: torch.zeros(3, 3).index_reduce(0, INDEX, source=x, reduce="mean")),
        ("scatter", lambda x: torch.scatter(torch.zeros(3, 3), 0, INDEX.expand(3, 3), x)),
        ("index", lambda x: x[INDEX, INDEX]),
        ("index_put", lambda x: ((y := torch.zeros(3, 3)).__setitem__(INDEX, x), y)[1]),
        ("take", lambda x: x.take(INDEX)),
        ("aggregate", lambda x: embedlab.aggregate(x, INDEX, INDEX)),
        (None, lambda x: x[x > 0]),
        (None, lambda x: torch.zeros(3, 3).masked_scatter(x > 0, x)),
    ],
)
def test_every_spelling_counts_forward_and_backward(op, call):
    x = torch.ones(3, 3, requires_grad=True)
    watched = shares.watch(nn.Module(), lambda: call(x * 2).sum().backward(), lambda: None)
    assert [site[1] for site in watched.calls] == [op] * bool(op)
    assert all(watched.seconds[site, part] > 0 for site in watched.calls for part in ("forward", "backward"))


def test_a_step_that_is_nearly_all_something_else_is_told_to_change_nothing(plant, pause):
    plant()
    report = suites.diagnose(builder(), lambda *built: (step(*built), pause()), out=None, steps=6)
    assert "not the problem" in report.verdict
    assert (report.best_speedup, report.code) == (1, "")


def report_of(share, *outcomes):
    sites = pd.DataFrame({"site": ["t"], "op": "embedding", "calls": 1, "forward_s": 1.0, "share": share})
    written = Outcome("as written", "ok", time_s=1, speedup=1, reproducible=True)
    return diagnosis_text.Report("id", "model", "machine", (written, *outcomes), sites, None)


def gain(name, speedup, low=None, **more):
    fields = {
        "speedup_low": low or speedup * 0.99,
        "speedup_high": speedup * 1.01,
        "difference": 0,
        "code": name,
    } | more
    return Outcome(name, "ok", time_s=1, speedup=speedup, pairs=6, **fields)


def test_the_advice_is_the_smallest_clear_gain_that_keeps_the_mathematics():
    small, level, unclear = gain("small", 2), gain("level", 2.04), gain("unclear", 3, low=0.9)
    other = gain("other", 4, changes="Adam becomes SparseAdam")
    report = report_of(0.8, small, level, unclear, replace(gain("wrong", 9), status="wrong"), other)
    assert (report.advised, report.best_speedup, report.code) == (small, 2, "small")
    assert (report_of(0.8, unclear, other).code, report_of(0.8, unclear, other).best_speedup) == ("", 1)
    assert report_of(0.8, gain("slight", 1.04), unclear).verdict.endswith("Change nothing.")
    assert report_of(0.03, small).best_speedup == 1
    assert report_of(0.8, small, gain("rough", 2.3, low=1.6)).advised == small
    assert report_of(0.8, small, gain("steady", 2.3)).code == "steady"


def test_the_times_agree_with_the_speed_ups_and_no_unclear_gain_is_claimed():
    report = report_of(0.8, gain("steady", 1.25, low=0.9, reproducible=True))
    assert list(diagnosis_text.remedies(report)["Step"]) == ["1 s", "800 ms"]
    report = replace(report, outcomes=(replace(report.outcomes[0], reproducible=False), report.outcomes[1]))
    assert diagnosis_text.advice(report)[1][0].endswith("use steady: not clearly faster or slower.")


@pytest.mark.parametrize(
    ("build", "step", "phrase"),
    [
        (lambda: Model(), step, "must return a torch.nn.Module and its optimizer, not Model"),
        (lambda built=builder()(): built, step, "a new model on each call"),  # noqa: B008
        (builder(), lambda model, _: model().backward(), "changed no parameter"),
    ],
)
def test_a_script_that_cannot_be_diagnosed_says_why(build, step, phrase):
    with pytest.raises(UsageError, match=phrase):
        suites.diagnose(build, step, out=None)


SCRIPT = """
import embedlab, torch

def build():
    embedlab.enable()
    model = torch.nn.Embedding(9, 2)
    return model, torch.optim.SGD(model.parameters(), 0.1)

def step(model, optimizer):
    model(torch.tensor([{index}])).sum().backward()
    optimizer.step()
"""


def test_the_command_shows_the_users_traceback_and_leaves_enable_off(tmp_path, capsys, untimed):
    (path := tmp_path / "train.py").write_text(SCRIPT.format(index=99))
    assert run.main([f"--model={path}", f"--out={tmp_path}"]) == 2
    trace = capsys.readouterr().err.partition("Traceback (most recent call last):\n")[2]
    assert trace.startswith(f'  File "{path}", line 10, in step') and "IndexError" in trace
    assert embedlab.takeover.depth() == 0

    path.write_text(SCRIPT.format(index=1))
    assert run.main([f"--model={path}", f"--out={tmp_path}"]) == 0
    assert "Not tried: embedlab.enable(), because it is already on" in capsys.readouterr().out
    assert (embedlab.takeover.depth(), len(diagnoses.list_diagnoses(tmp_path))) == (0, 1)


@pytest.mark.parametrize(
    ("text", "flags", "phrase"),
    [
        (None, [], "no such file"),
        ("", ["--preset=smoke"], "takes no --preset"),
    ],
)
def test_the_command_refuses_clearly(tmp_path, capsys, text, flags, phrase):
    if text is not None:
        (tmp_path / "train.py").write_text(text)
    assert run.main([f"--model={tmp_path / 'train.py'}", *flags]) == 2
    assert phrase in capsys.readouterr().err


@pytest.mark.parametrize("name", ["recommender", "graph_network", "distilgpt2"])
def test_the_examples_take_a_step(name, tmp_path, monkeypatch):
    if name == "distilgpt2":  # a small model of that kind, so that nothing is downloaded
        transformers = require("transformers")
        config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1)
        transformers.GPT2Model(config).save_pretrained(tmp_path)
        monkeypatch.setenv("MODEL", str(tmp_path))
    check = "model, optimizer = build(); step(model, optimizer); assert optimizer.state"
    subprocess.run(
        [sys.executable, "-c", f"{(ROOT / f'examples/{name}.py').read_text()}\n{check}"], check=True
    )
