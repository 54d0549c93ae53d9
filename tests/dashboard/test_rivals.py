"""The overview's count, its advice and its losses rest on one set of rivals, with sparse gradients too."""

import random

import pytest

from dashboard.filters import Filters
from tests.dashboard.generated import ATOMIC, beats, time_of
from tests.dashboard.helpers import STEP, row, write
from tests.dashboard.recorder import look, names, numbers, view_of

SPARSE = {"option": "sparse=coalesced", "sparse": "coalesced"}
DENSE_IMPLS = ("torch", "torch-deterministic", "fbgemm", "embedlab", ATOMIC)
SPARSE_IMPLS = ("torch", "torch-sparse", "embedlab", "embedlab-sparse")
KINDS = (
    ({}, DENSE_IMPLS),
    ({"suite": "gather", **SPARSE}, SPARSE_IMPLS),
    (STEP, SPARSE_IMPLS),
    (STEP | {"option": "only-sparse"}, ("torch", "embedlab-sparse")),
)


@pytest.fixture(params=range(6))
def cases(request, tmp_path):
    chance = random.Random(request.param)
    found = [
        [row(impl, chance.lognormvariate(0, 0.8), workload=f"w{n}", **kind) for impl in impls]
        for kind, impls in KINDS
        for n in range(3)
    ]
    write(tmp_path, "run", [entry for entries in found for entry in entries])
    return found


def duel(entries):
    ours = min((e for e in entries if e["impl"] in ("embedlab", "embedlab-sparse")), key=time_of)
    return ours, min((e for e in entries if not e["impl"].startswith("embedlab")), key=time_of)


def losses(page):
    return {(line[0].text, line[2].text) for line in page.lines if line[0].kind == "case"}


@pytest.mark.parametrize("text", ["", "sparse=coalesced", "w1"])
def test_the_count_and_the_losses_are_the_same_with_the_rivals_hidden(cases, tmp_path, text):
    duels = [duel(entries) for entries in cases if text in entries[0]["case"]]
    lost = {(ours["case"], rival["impl"]) for ours, rival in duels if beats(rival, ours)}
    everyone, alone = (
        look(view_of(tmp_path, Filters({"impl": impls}, text)), "overview") for impls in ([], ["embedlab"])
    )
    assert numbers(everyone.answers[0])[:3] == [len(duels), sum(beats(*pair) for pair in duels), len(lost)]
    assert everyone.answers == alone.answers and losses(everyone) == losses(alone) == lost
    rivals = {e["impl"] for entries in cases for e in entries if text in e["case"]}
    (named,) = (note for note in everyone.sentences("note") if note.startswith("The rivals"))
    for impl in {*DENSE_IMPLS, *SPARSE_IMPLS} - {"embedlab"}:
        assert names(named, impl) == (impl in rivals and not impl.startswith("embedlab"))
    assert names(everyone.answers[0], "fbgemm") == ("fbgemm" in rivals)


def test_a_win_never_stands_above_advice_to_use_stock(cases, tmp_path):
    for entries in (entries for entries in cases if entries[0]["suite"] == "gather"):
        page = look(view_of(tmp_path, Filters(text=entries[0]["case"])), "overview")
        _, won, lost = numbers(page.answers[0])[:3]
        advised = page.tables[0][0][1].text
        assert not (won and advised.startswith("torch")) and not (lost and advised.startswith("embedlab"))
