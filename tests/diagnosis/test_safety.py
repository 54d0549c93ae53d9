"""Advice leaves training as it was, and the check tells a more exact result from a wrong one."""

import copy
import os
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.utils._python_dispatch import TorchDispatchMode

import embedlab
import suites
from suites.diagnosis.remedies import Remedy
from suites.diagnosis.subject import left_as_found
from suites.results import diagnoses

pytestmark = pytest.mark.usefixtures("untimed", "unforked")

OURS, STOCKS = "coalesced gradients with embedlab.optim", "torch's sparse gradients"


def outcomes_of(build, step):
    return {outcome.remedy: outcome for outcome in suites.diagnose(build, step, out=None).outcomes}


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.other, self.head = nn.EmbeddingBag(600, 8), nn.Embedding(400, 8), nn.Linear(8, 1)
        self.scaler = torch.amp.GradScaler("cpu")

    def forward(self):
        x = self.table(torch.randint(300, (32, 4))) + self.other(torch.randint(9, (32,)))
        return (self.head(x) - 1).square().mean()


def scaled_step(model, optimizer, factor=1.0, clip=None):
    for _ in range(2):
        model.scaler.scale(model() * factor).backward()
    if clip:
        model.scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), clip)
    model.scaler.step(optimizer)
    model.scaler.update()
    model.scheduler.step()
    optimizer.zero_grad()


def grouped(model):
    groups = [
        {"params": model.head.parameters(), "momentum": 0.9},
        {"params": model.other.parameters(), "weight_decay": 0.1},
        {"params": model.table.parameters(), "lr": 0.5},
    ]
    return optim.SGD(groups, lr=0.01)


def whole(kind, **settings):
    return lambda model: kind(model.parameters(), lr=0.01, **settings)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("make_optimizer", "excuse", "clip"),
    [
        (whole(optim.Adam), "gives Adam's results", None),
        (whole(optim.AdamW, fused=True), "gives AdamW's results", 0.5),
        (whole(optim.SGD, momentum=0.9), "momentum moves rows", None),
        (whole(optim.Adagrad, weight_decay=0.1), "weight decay moves rows", None),
        (whole(optim.Adagrad, fused=True), "a fused optimizer", None),
        (whole(optim.Adagrad, lr_decay=0.1), None, None),
        (whole(optim.SGD), None, 0.5),
        (grouped, None, None),
    ],
)
def test_every_passed_remedy_survives_an_overflow_and_a_restart(make_optimizer, excuse, clip):
    def build(code=""):
        torch.manual_seed(0)
        model = Ratings()
        optimizer = make_optimizer(model)
        model.scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        held = [list(map(id, group["params"])) for group in optimizer.param_groups]
        exec(code, {"model": model, "optimizer": optimizer})
        assert [list(map(id, group["params"])) for group in optimizer.param_groups] == held
        return model, optimizer

    @left_as_found()
    def moved(code):
        model, optimizer = build(code)
        start = copy.deepcopy(model.state_dict())
        for number in range(10):
            if number == 6:
                saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
                model, optimizer = build(code)
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
            torch.manual_seed(number)
            scaled_step(model, optimizer, float("inf") if number == 2 else 1.0, clip)
        return {name: final - start[name] for name, final in model.state_dict().items()}

    outcomes, expected = outcomes_of(build, partial(scaled_step, clip=clip)), moved("")
    assert outcomes["embedlab.enable()"].status == outcomes["accumulate=True"].status == "ok"
    stocks, ours = outcomes[STOCKS], outcomes[OURS]
    if excuse:
        assert (stocks.status, stocks.code) == ("skipped", None) and excuse in stocks.reason
    else:
        assert stocks.status == "ok"
    two_lines = ["embedlab.convert(model, sparse=True)", "embedlab.optim.convert(optimizer)"]
    assert (ours.status, ours.code.splitlines()[1:]) == ("ok", two_lines)
    for code in (outcome.code for outcome in outcomes.values() if outcome.safe and outcome.code):
        for name, move in moved(code).items():
            assert (move - expected[name]).norm() < 0.01 * expected[name].norm(), (code, name)


@pytest.mark.parametrize(
    ("kind", "excuse"),
    [
        (partial(optim.Adam, amsgrad=True), "no sparse gradient with amsgrad"),
        (partial(embedlab.optim.Adam, lazy=True), "a lazy optimizer"),
        (optim.RMSprop, "gives RMSprop's results"),
    ],
)
def test_our_sparse_gradients_are_not_advised_where_they_would_fail_or_change_the_step(kind, excuse):
    ours = outcomes_of(hot_rows(torch.float32, kind=kind), look_up)[OURS]
    assert ours.status == "skipped" and excuse in ours.reason


def test_a_tables_own_options_are_not_spread_to_the_others():
    def build():
        tables = [embedlab.Embedding(50, 4, max_norm=1.0, inplace=inplace) for inplace in (False, True)]
        model = nn.ModuleList(tables)
        return model, optim.SGD(model.parameters(), lr=0.01)

    def step(model, optimizer):
        sum(table(torch.arange(5)).sum() for table in model).backward()
        optimizer.step()
        optimizer.zero_grad()

    assert outcomes_of(build, step)[OURS].status == "ok"


def hot_rows(dtype=torch.bfloat16, lr=5e-4, kind=optim.SGD, **options):
    def build():
        model = nn.Embedding(50, 8, **options).to(dtype)
        return model, kind(model.parameters(), lr=lr)

    return build


def stepper(loss):
    def step(model, optimizer):
        loss(model).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


IDS = torch.arange(2000) % 4  # 500 to a row, where stock's bfloat16 sum stops at 256
look_up = stepper(lambda model: model(IDS).sum())


@pytest.mark.parametrize("step", [look_up, stepper(lambda model: model.weight[IDS].sum())])
def test_a_more_exact_sum_is_not_wrong(step, tmp_path):
    report = suites.diagnose(hot_rows(), step, out=tmp_path)
    enabled = report.outcomes[2]
    assert (enabled.remedy, enabled.status, enabled.more_exact) == ("embedlab.enable()", "ok", True)
    assert enabled.difference > 0.5 and "wrong" not in set(report.rows.status)
    assert "More exact: embedlab.enable()" in str(report)
    assert diagnoses.read(report.path).outcomes == report.outcomes


def test_float32_state_for_a_float16_table_is_more_exact():
    """The squares of these gradients underflow, and so does stock's eps."""
    build = hot_rows(torch.float16, 0.05, optim.SparseAdam, sparse=True)
    ours = outcomes_of(build, stepper(lambda model: model(torch.arange(9)).sum() * 2e-3))[OURS]
    assert (ours.status, ours.more_exact) == ("ok", True)


def test_float32_state_for_the_dense_parameters_too_is_more_exact():
    def build():
        model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 1)).half()
        return model, optim.Adagrad(model.parameters(), lr=0.05, eps=1e-6)

    ours = outcomes_of(build, stepper(lambda model: model(torch.arange(9)).sum() * 1e-5))[OURS]
    assert (ours.status, ours.more_exact) == ("ok", True)


def scaling_gradients(factor):
    class Scaled(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            return result * factor if "embedding_dense_backward" in func.name() else result

    return Remedy(f"times {factor}", context=Scaled)


@pytest.mark.parametrize("lr", [5e-4, 1e-5])  # the second moves an element by a few roundings at most
def test_a_wrong_sum_is_wrong_on_either_side_of_the_exact_one(plant, lr):
    plant(*map(scaling_gradients, (1, 0, 1.45, 3, float("nan"))))
    step = stepper(lambda model: model(torch.arange(20_000) % 40).sum())
    report = suites.diagnose(hot_rows(lr=lr), step, out=None)
    assert list(report.rows.status[1:]) == ["ok", "wrong", "wrong", "wrong", "wrong"]
    assert "NaN or infinity" in report.outcomes[-1].reason and report.advised.remedy == "times 1"


def test_a_remedy_whose_state_misses_the_checkpoint_is_wrong(plant):
    plant(Remedy("forgets", ("optimizer.register_state_dict_post_hook(lambda _, d: d | {'state': {}})",)))
    outcomes = outcomes_of(hot_rows(torch.float32, kind=partial(optim.SGD, momentum=0.9)), look_up)
    assert outcomes["forgets"].status == "wrong"


def test_a_step_that_cannot_resume_is_diagnosed_and_told_so():
    def build():
        model, optimizer = hot_rows(torch.float32)()
        optimizer.param_groups[0]["hook"] = lambda: None  # which cannot be pickled
        return model, optimizer

    report = suites.diagnose(build, look_up, out=None)
    assert report.advised and report.notes[0].startswith("No remedy was checked through a checkpoint")


def test_steps_that_a_scaler_skips_do_not_count(plant):
    def build():
        model, optimizer = hot_rows(torch.float32, 0.01)()
        return model, (optimizer, torch.amp.GradScaler("cpu", init_scale=2.0**22))

    def step(model, parts):
        optimizer, scaler = parts
        scaler.scale(model(torch.arange(4)).half().float().sum()).backward()  # overflows seven times
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    plant(*map(scaling_gradients, (1, 2)))
    assert [outcome.status for outcome in outcomes_of(build, step).values()] == ["ok", "ok", "wrong"]


def test_a_step_that_ends_in_nan_vouches_for_no_remedy():
    report = suites.diagnose(hot_rows(torch.float16, kind=optim.Adagrad), look_up, out=None)  # eps is 0 there
    assert "leaves NaN or infinity" in report.notes[0] and "could not be checked" in report.verdict


def trace():
    """Too little to move a parameter."""
    return int.from_bytes(os.urandom(4)) * 1e-25


def in_the_backward(model, optimizer):
    (model(torch.tensor([0])).sum() + model(torch.tensor([1])).sum() * trace()).backward()
    optimizer.step()
    optimizer.zero_grad()


def before_an_update_by_hand(model, _):
    (model(torch.tensor([0])).sum() + model(torch.tensor([1])).sum() * trace()).backward()
    model.weight.data -= 1e-4 * model.weight.grad
    model.zero_grad()


def after_the_backward(model, optimizer):
    model(torch.tensor([0])).sum().backward()
    model.weight.grad[1] += trace()
    optimizer.step()
    optimizer.zero_grad()


def in_the_optimizers_state(model, optimizer):
    look_up(model, optimizer)
    optimizer.state[model.weight]["statistic"] = torch.tensor(trace())


@pytest.mark.parametrize(
    "step", [in_the_backward, before_an_update_by_hand, after_the_backward, in_the_optimizers_state]
)
def test_a_difference_that_moves_no_parameter_still_does_not_repeat(step, plant):
    plant(*map(scaling_gradients, (1, 2)))
    report = suites.diagnose(hot_rows(torch.float32, 1e-2), step, out=None)
    assert not report.reproducible and "does not repeat" in str(report)
    assert not any(outcome.reproducible for outcome in report.outcomes)
    assert [(o.status, o.same_bits) for o in report.outcomes[1:]] == [("ok", True), ("wrong", False)]


def test_a_step_on_other_data_each_time_vouches_for_no_remedy():
    step = stepper(lambda model: model(torch.tensor(list(os.urandom(16))) % 50).sum())
    report = suites.diagnose(hot_rows(torch.float32), step, out=None)
    assert "wrong" not in set(report.rows.status) and "could not be checked" in report.verdict
