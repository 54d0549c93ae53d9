"""Optimizers that move rows without a gradient: a sparse gradient must give stock's dense result."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import nn

import embedlab
from tests.ops.gradients import everything, gradient, sparse
from tests.ops.oracles import BF16, F16, F32, F64, assert_same_bits, values

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
SETTINGS = [
    ("Adam", {}),
    ("Adam", {"weight_decay": 0.1, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.0, 0.0), "eps": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "betas": (0.5, 0.7), "eps": 0.1, "maximize": True, "fused": True}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"weight_decay": 0.1}),
    ("Adagrad", {"weight_decay": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5}),
]
WITH_STATE = [("AdamW", {}), ("SGD", {"momentum": 0.9})]


def make(package, name, settings, start):
    return getattr(package, name)([nn.Parameter(start.clone())], lr=0.1, **settings)


def table_of(optimizer):
    return optimizer.param_groups[0]["params"][0]


def train(optimizer, steps, lookups=30):
    """Stock gets each gradient dense."""
    table = table_of(optimizer)
    for step in steps:
        grad = gradient(table, step, lookups)
        table.grad = grad if type(optimizer).__module__ == "embedlab.optim" else grad.to_dense()
        optimizer.step()
    return optimizer


def both(name, settings, start):
    return [make(package, name, settings, start) for package in (embedlab.optim, torch.optim)]


def assert_agree(optimizers, tolerance=1e-11):
    torch.testing.assert_close(*map(everything, optimizers), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("cols", [1, 12, 40])
@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 2e-5), (F64, 1e-11)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_agrees_with_stock_on_the_dense_gradient(device, name, settings, dtype, tolerance, cols):
    pair = [train(each, range(5)) for each in both(name, settings, values(300, cols, dtype=dtype))]
    assert_agree(pair, tolerance)
    assert isinstance(pair[0], type(pair[1]))
    assert pair[0].state_dict()["param_groups"] == pair[1].state_dict()["param_groups"]


@pytest.mark.parametrize("lookups", [0, 40, 20_000])
@pytest.mark.parametrize("spare", [0, 3], ids=["contiguous", "strided"])
@pytest.mark.parametrize(("name", "settings"), WITH_STATE)
def test_a_tall_table_on_several_threads(set_threads, name, settings, spare, lookups):
    set_threads(3)
    start = values(9_001, 20 + spare, dtype=F64)
    ours = getattr(embedlab.optim, name)([nn.Parameter(start.clone()[:, :20])], lr=0.1, **settings)
    pair = ours, make(torch.optim, name, settings, start[:, :20])
    for optimizer in pair:
        train(train(optimizer, [0], 500), [1, 2], lookups)
    assert_agree(pair, 1e-9)


@pytest.mark.parametrize(("name", "settings"), WITH_STATE)
def test_the_state_of_a_row_that_was_never_looked_up_is_not_read(device, name, settings):
    optimizer = make(embedlab.optim, name, settings, torch.ones(400, 32))
    table = table_of(optimizer)
    table.grad = sparse(torch.tensor([7]), torch.ones(1, 32), table.shape)
    optimizer.step()
    for array in (value for key, value in optimizer.state[table].items() if key != "step"):
        array.data[8:] = torch.nan  # a write through `.data` goes uncounted
    optimizer.step()
    kept = torch.tensor(1 - 0.1 * 0.01 if name == "AdamW" else 1.0)
    assert_same_bits(table[8:], (kept * kept).expand(392, 32))
    assert (table[7] < 0.9).all()


def in_place(optimizer, state):
    state["exp_avg"] += 0.5


def replaced(optimizer, state):
    state["exp_avg_sq"] = state["exp_avg_sq"] + 0.5


def moved(optimizer, state):
    state["exp_avg"].data = state["exp_avg"] + 0.5


def through_the_state_dict(optimizer, state):
    optimizer.state_dict()["state"][0]["exp_avg"].data.add_(0.5)


def loaded(optimizer, state):
    other = train(make(torch.optim, "AdamW", {}, table_of(optimizer).detach()), range(7, 9))
    optimizer.load_state_dict(other.state_dict())


def dense_step(optimizer, state):
    table_of(optimizer).grad = torch.ones_like(table_of(optimizer))
    optimizer.step()


@pytest.mark.parametrize("write", [in_place, replaced, moved, through_the_state_dict, loaded, dense_step])
def test_rows_that_got_state_in_another_way_move_too(write):
    pair = both("AdamW", {"fused": True, "eps": 0.1}, values(3000, 32, dtype=F64))
    for optimizer in pair:
        write(train(optimizer, range(2)), optimizer.state[table_of(optimizer)])
        train(optimizer, range(2, 4))
    assert_agree(pair)


@pytest.mark.parametrize(
    ("name", "settings", "reaches_zero"),
    [("SGD", {"momentum": 0.9}, True), ("Adam", {}, True), ("Adam", {"eps": 1e-20}, False)],
)
def test_an_idle_rows_moment_ends_at_zero_unless_eps_is_tiny(device, name, settings, reaches_zero):
    """Stock's sticks at a subnormal value."""
    optimizer = make(embedlab.optim, name, settings, torch.ones(3, 9))
    table = table_of(optimizer)
    table.grad = sparse(torch.tensor([0, 1]), torch.tensor([[2e-37], [-2e-37]]).expand(2, 9), table.shape)
    optimizer.step()
    moment = optimizer.state[table]["exp_avg" if name == "Adam" else "momentum_buffer"]
    assert moment[:2].ne(0).all()
    train(optimizer, range(30), lookups=0)
    assert moment.eq(0).all() == reaches_zero


@pytest.mark.parametrize(("eps", "value"), [(0.0, 1.0), (1e-8, 1e30), (1e-8, torch.nan)])
def test_zero_eps_and_overflow_give_what_stock_gives(eps, value):
    pair = both("Adam", {"eps": eps}, values(400, 32))
    for optimizer in pair:
        table = table_of(optimizer)
        grad = sparse(torch.tensor([3]), torch.full((1, 32), value), table.shape)
        table.grad = grad if optimizer is pair[0] else grad.to_dense()
        optimizer.step()
        optimizer.step()
    torch.testing.assert_close(*map(everything, pair), equal_nan=True)


@pytest.mark.parametrize(("name", "settings"), SETTINGS[3::2], ids=str)
def test_no_step_makes_a_table_sized_temporary(name, settings):
    optimizer = train(make(embedlab.optim, name, settings, values(20_000, 32)), [0])
    optimizer.state_dict()  # after which the used rows are found again
    with torch.profiler.profile(profile_memory=True) as profile:
        train(optimizer, [1, 2])
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= 20_000 * 4


@pytest.mark.parametrize(("name", "settings"), [*WITH_STATE, ("Adam", {"weight_decay": 0.1})])
@pytest.mark.parametrize("first", [0, 1], ids=["out", "in"])
def test_state_dicts_carry_over(name, settings, first):
    start = values(300, 8, dtype=F64)
    before = train(both(name, settings, start)[first], range(2))
    after = both(name, settings, table_of(before).detach())[1 - first]
    after.load_state_dict(before.state_dict())
    after = pickle.loads(pickle.dumps(after))
    assert_agree([train(after, range(2, 4)), train(make(torch.optim, name, settings, start), range(4))])


@pytest.mark.parametrize("dtype", [F64, BF16])
def test_stocks_sparse_momentum_loads(dtype):
    """Stock, and our SGD of the last release, keep a sparse gradient's momentum sparse."""
    ours, stock = both("SGD", {"momentum": 0.9}, values(90, 8, dtype=dtype))
    table_of(stock).grad = gradient(table_of(stock), 0).coalesce()
    stock.step()
    ours.load_state_dict(copy.deepcopy(stock.state_dict()))
    train(ours, [1], lookups=0)
    buffer = ours.state[table_of(ours)]["momentum_buffer"]
    assert buffer.dtype == torch.promote_types(dtype, F32)
    assert_same_bits(buffer, 0.9 * table_of(stock).grad.to_dense().to(buffer.dtype))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize(("name", "settings"), WITH_STATE)
def test_16_bit_tables_keep_float32_state_through_checkpoints(name, settings, dtype, dense):
    ours = make(embedlab.optim, name, settings, torch.ones(5, 3, dtype=dtype))
    wide = make(torch.optim, name, settings, torch.ones(5, 3))
    for value in (2e-3, 1e-6, 1e-4):  # whose squares underflow in float16
        grad = sparse(torch.tensor([2]), torch.full((1, 3), value, dtype=dtype), (5, 3))
        table_of(ours).grad, table_of(wide).grad = grad.to_dense() if dense else grad, grad.to_dense().float()
        ours.step()
        wide.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    torch.testing.assert_close(ours.state_dict()["state"], wide.state_dict()["state"], rtol=1e-5, atol=0)
    torch.testing.assert_close(table_of(ours).float(), table_of(wide), rtol=0.02, atol=0)


@pytest.mark.parametrize(("name", "settings"), SETTINGS[3::2], ids=str)
@pytest.mark.parametrize("kind", ["elementwise", "transposed"])
def test_a_sparse_gradient_without_a_kernel_gives_the_dense_result_too(name, settings, kind):
    start = values(8, 30, dtype=F64).T if kind == "transposed" else values(30, 8, dtype=F64)
    pair = both(name, settings | {"fused": False}, start)
    for step in range(3):
        grad = gradient(start, step, 5).to_dense()
        table_of(pair[0]).grad = grad.to_sparse(2 if kind == "elementwise" else 1)
        table_of(pair[1]).grad = grad
        for optimizer in pair:
            optimizer.step()
    assert_agree(pair)
    assert table_of(pair[0]).grad.is_sparse


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_lazy_is_sparse_adam_with_decoupled_decay_on_its_rows(device, name):
    start = values(300, 12, dtype=F64)
    ours = make(embedlab.optim, name, {"lazy": True, "weight_decay": 0.3, "eps": 0.1}, start)
    stock, seen = make(torch.optim, "SparseAdam", {"eps": 0.1}, start), torch.zeros(300, dtype=torch.bool)
    for step in range(4):
        table_of(stock).grad = gradient(start, step, 30).coalesce()
        rows = table_of(stock).grad.indices()[0]
        table_of(stock).data[rows] *= 1 - 0.1 * 0.3
        stock.step()
        seen[rows] = True
    torch.testing.assert_close(table_of(train(ours, range(4))), table_of(stock), rtol=1e-11, atol=1e-11)
    assert_same_bits(table_of(ours)[~seen], start[~seen])


def test_lazy_belongs_to_a_group_and_survives_stocks_state_dict():
    def groups(*options):
        return [{"params": [nn.Parameter(torch.ones(4, 2))], **each} for each in options]

    optimizer = embedlab.optim.AdamW(groups({}, {"lazy": False}), lazy=True)
    optimizer.add_param_group(*groups({}))
    optimizer.load_state_dict(torch.optim.AdamW(groups({}, {}, {}), lr=0.5).state_dict())
    tables = [group["params"][0] for group in optimizer.param_groups]
    for table in tables:
        table.grad = sparse(torch.tensor([0]), torch.ones(1, 2), (4, 2))
    optimizer.step()
    assert [table[1, 0].item() for table in tables] == pytest.approx([1, 0.995, 1])
    assert inspect.signature(embedlab.optim.AdamW).parameters["weight_decay"].default == 0.01
    with pytest.raises(TypeError, match="'lazy' must be bool"):
        embedlab.optim.Adam(tables, lazy="no")


def spoiled_shape(optimizer, table):
    optimizer.state[table]["exp_avg_sq"] = torch.zeros(3, 4)


def lazy_elements(optimizer, table):
    optimizer.param_groups[1]["lazy"] = True
    table.grad = table.grad.to_dense().to_sparse()


def dense_with_spoiled_shape(optimizer, table):
    table.grad = table.grad.to_dense()
    spoiled_shape(optimizer, table)


def option(name):
    return lambda optimizer, _: optimizer.param_groups[1].update({name: True})


@pytest.mark.parametrize(
    ("spoil", "phrase"),
    [
        (spoiled_shape, r"shape \(9, 4\) has optimizer state of shape \(3, 4\)"),
        (dense_with_spoiled_shape, r"shape \(9, 4\) has optimizer state of shape \(3, 4\)"),
        (lazy_elements, "lazy=True needs a sparse gradient of whole rows"),
        *(
            (option(name), f"no sparse gradient with {name}")
            for name in ("amsgrad", "capturable", "differentiable")
        ),
    ],
)
def test_a_step_that_is_refused_changes_nothing(spoil, phrase):
    first, bias, second = (nn.Parameter(values(9, 4)) for _ in range(3))
    optimizer = embedlab.optim.AdamW([{"params": [first, bias]}, {"params": [second]}])
    first.grad, bias.grad, second.grad = gradient(first, 0), torch.ones(9, 4), gradient(second, 1)
    optimizer.step()
    spoil(optimizer, second)
    before = everything(optimizer)
    with pytest.raises(ValueError, match=phrase):
        optimizer.step()
    torch.testing.assert_close(everything(optimizer), before, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "settings"), WITH_STATE)
def test_a_state_dict_of_another_shape_or_optimizer_is_refused(name, settings):
    optimizer = train(make(embedlab.optim, name, settings, values(90, 8)), [0])
    before = everything(optimizer)
    with pytest.raises(ValueError, match=r"has shape \(50, 8\), but the parameter has shape \(90, 8\)"):
        optimizer.load_state_dict(train(make(torch.optim, name, settings, values(50, 8)), [0]).state_dict())
    with pytest.raises(ValueError, match="another optimizer's"):
        optimizer.load_state_dict(make(torch.optim, "Adagrad", {}, values(90, 8)).state_dict())
    torch.testing.assert_close(everything(optimizer), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"keys": torch.tensor([2, 1])}, "keys must ascend"),
        ({"used": torch.ones(3, dtype=torch.bool)}, "one contiguous bool for each row"),
        ({"arrays": [torch.ones(4, 2), torch.ones(4)]}, "a row-wise update"),
    ],
)
def test_the_op_refuses_what_its_kernels_cannot_take(options, phrase):
    embedlab.load()
    given = {"arrays": [torch.ones(4, 2)], "keys": torch.tensor([1, 2]), "values": torch.ones(2, 2)} | options
    with pytest.raises((RuntimeError, ValueError), match=phrase):
        torch.ops.embedlab.update_(
            **given, step_size=1, eps=0, beta1=0, beta2=0, maximize=False, every_row=True
        )
    assert given["arrays"][0].eq(1).all()
