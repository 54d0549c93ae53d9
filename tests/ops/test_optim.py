"""embedlab.optim against stock's optimizers, and against float32 arithmetic that rounds once."""

import copy
import pickle

import pytest
import torch
from torch import nn

import embedlab
from tests.cuda import emulator
from tests.ops.gradients import everything, gradient, sparse
from tests.ops.oracles import BF16, F16, F32, F64, assert_same_bits, ordered_scatter, values

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": torch.tensor(0.1), "maximize": True}),
    ("Adagrad", {"lr": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.3, "initial_accumulator_value": 0.5, "eps": 0.1, "maximize": True}),
    ("SparseAdam", {"lr": 0.1}),
    ("SparseAdam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.1, "maximize": True}),
]
NAMES = ["SGD", "Adagrad", "SparseAdam"]


def trained(package, name, settings, table, steps=range(4), optimizer=None):
    table = table if optimizer else nn.Parameter(table.clone())
    optimizer = optimizer or getattr(package, name)([table], **settings)
    for step in steps:
        table.grad = gradient(table, step)
        optimizer.step()
    return table, optimizer


@pytest.mark.parametrize("cols", [1, 12, 40])
@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 2e-4), (F64, 1e-11)])
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_agrees_with_stock(device, name, settings, dtype, tolerance, cols):
    start = values(90, cols, dtype=dtype)
    (_, ours), (_, stock) = (trained(p, name, settings, start) for p in (embedlab.optim, torch.optim))
    torch.testing.assert_close(everything(ours), everything(stock), rtol=tolerance, atol=tolerance)
    assert ours.state_dict()["param_groups"] == stock.state_dict()["param_groups"]


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("name", [*NAMES, "AdamW", "RowWiseAdagrad"])
def test_16_bits_are_computed_in_float32_and_rounded_once(device, name, dtype):
    start, grad = values(90, 21, dtype=dtype), gradient(values(90, 21, dtype=dtype), 0).coalesce()
    found = []
    for kind in (dtype, F32):
        table = nn.Parameter(start.to(kind, copy=True))
        table.grad, optimizer = grad.to(kind), getattr(embedlab.optim, name)([table], lr=0.1)
        optimizer.step()
        found.append([table, *(v for k, v in optimizer.state[table].items() if k != "step")])
    (narrow, *narrow_state), (wide, *wide_state) = found
    assert_same_bits(narrow, wide.to(dtype))
    for got, want in zip(narrow_state, wide_state, strict=True):
        assert_same_bits(got, want)


LAYOUTS = {"rows": lambda grad: grad.to_sparse(1), "elements": torch.Tensor.to_sparse, "dense": torch.clone}


@pytest.mark.parametrize(
    ("name", "layout"),
    [("SparseAdam", "rows"), ("SparseAdam", "elements"), *(("Adagrad", each) for each in LAYOUTS)],
)
@pytest.mark.parametrize(("dtype", "gradients"), [(F16, [2e-3, 1e-6, 1e-4]), (BF16, [16.0] + [0.5] * 9)])
def test_16_bit_tables_keep_float32_state_through_checkpoints(name, layout, dtype, gradients):
    """In 16 bits, the first gradients' squares underflow, and the second ones' sum stalls."""
    found = []
    for package, kind in ((embedlab.optim, dtype), (torch.optim, F32)):
        table, saved = nn.Parameter(torch.zeros(2, 3, dtype=kind)), None
        for value in gradients:
            optimizer = getattr(package, name)([table], lr=1e-3)
            if saved:
                optimizer.load_state_dict(saved)
            table.grad = LAYOUTS[layout](torch.full((2, 3), value, dtype=dtype).to(kind))
            optimizer.step()
            saved = copy.deepcopy(optimizer.state_dict())
        found.append((table.detach().float(), saved["state"]))
    (table, state), (wide_table, wide_state) = found
    torch.testing.assert_close(state, wide_state, rtol=1e-5, atol=0)
    torch.testing.assert_close(table, wide_table, rtol=0.02, atol=0)


@pytest.mark.parametrize("way", ["state dict", "convert", "pickle"])
@pytest.mark.parametrize("name", ["Adagrad", "SparseAdam"])
def test_16_bit_state_of_stock_or_an_earlier_release_is_widened(name, way):
    table, optimizer = trained(torch.optim, name, {"lr": 0.1}, values(90, 8, dtype=BF16), range(1))
    before = {key: value.float() for key, value in optimizer.state[table].items() if key != "step"}
    if way == "state dict":
        saved, optimizer = optimizer.state_dict(), getattr(embedlab.optim, name)([table])
        optimizer.load_state_dict(saved)
    elif way == "convert":
        embedlab.optim.convert(optimizer)
    else:
        optimizer.__class__ = getattr(embedlab.optim, name)
        optimizer = pickle.loads(pickle.dumps(optimizer))
        optimizer.zero_grad()
        optimizer.step()
    (state,) = optimizer.state.values()
    for key, want in before.items():
        assert_same_bits(state[key], want)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("twin", [lambda param: param, lambda param: nn.Parameter(param.data)])
def test_16_bit_parameters_that_share_memory_get_both_updates(twin):
    found = []
    for package in (torch.optim, embedlab.optim):
        params = [param := nn.Parameter(torch.ones(2, dtype=BF16)), twin(param)]
        optimizer = package.Adagrad(params, lr=0.25)
        for each in params:
            each.grad = torch.ones_like(each)
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        found.append((param, len(optimizer.state)))
    torch.testing.assert_close(*found)


def test_adagrads_initial_value_is_not_rounded_to_16_bits():
    table = nn.Parameter(values(3, 2, dtype=BF16))
    optimizer = embedlab.optim.Adagrad([table], initial_accumulator_value=0.1)
    assert_same_bits(optimizer.state[table]["sum"], torch.full((3, 2), 0.1))


@pytest.mark.parametrize("name", [*NAMES, "Adam", "AdamW"])
def test_hooks_run_once_on_stocks_path_after_something_was_compiled(name):
    table, heard = nn.Parameter(values(9, 4)), []
    getattr(torch.optim, name)([table])  # from now on its class runs hooks
    torch._dynamo.eval_frame.TorchPatcher.patch.__wrapped__()  # what the first compilation does
    optimizer = getattr(embedlab.optim, name)([table])
    optimizer.register_step_pre_hook(lambda *_: heard.append("before"))
    optimizer.register_step_post_hook(lambda *_: heard.append("after"))
    table.grad = values(9, 4).to_sparse()
    optimizer.step()
    assert heard == ["before", "after"]


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_an_uncoalesced_gradient_is_summed_in_our_order(device, dtype):
    table = nn.Parameter(torch.zeros(5, 9, dtype=dtype))
    table.grad = gradient(table, 0, lookups=5000)
    embedlab.optim.SGD([table], lr=1, maximize=True).step()
    assert_same_bits(table, ordered_scatter(table.grad._values(), table.grad._indices()[0], 5))


@pytest.mark.parametrize("name", [*NAMES, "RowWiseAdagrad"])
def test_other_rows_are_neither_read_nor_written(device, name):
    table = nn.Parameter(torch.full((6, 10), torch.nan))
    table.data[[1, 4]] = 1
    table.grad = sparse(torch.tensor([4, 1, 4]), torch.ones(3, 10), table.shape)
    version = table._version
    getattr(embedlab.optim, name)([table], lr=0.5).step()
    assert table.isnan().all(1).tolist() == [True, False, True, True, False, True]
    assert (table[[1, 4]] < 1).all()
    assert table._version > version


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "packages", [(embedlab.optim, torch.optim), (torch.optim, embedlab.optim)], ids=["out", "in"]
)
def test_state_dicts_carry_over(name, packages):
    start, settings = values(90, 8, dtype=F64), {"lr": 0.1}
    table, first = trained(packages[0], name, settings, start, range(2))
    second = getattr(packages[1], name)([table], lr=9)
    second.load_state_dict(first.state_dict())
    trained(None, name, settings, table, range(2, 4), second)
    torch.testing.assert_close(everything(second), everything(trained(torch.optim, name, settings, start)[1]))
    assert type(pickle.loads(pickle.dumps(second))) is type(second)


@pytest.mark.parametrize(
    ("name", "settings", "make"),
    [
        ("SGD", {"momentum": 0.9}, lambda t: (t, t.relu().to_sparse())),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}, lambda t: (t, t + 1)),
        ("AdamW", {"fused": True}, lambda t: (t, t + 1)),
        ("SGD", {"weight_decay": 0.1}, lambda t: (t, t + 1)),
        ("Adagrad", {"fused": True}, lambda t: (t, t + 1)),
        ("Adagrad", {}, lambda t: (t.T.contiguous().T, gradient(t, 0))),
        ("SparseAdam", {}, lambda t: (t, t.relu().to_sparse())),
        ("SGD", {}, lambda t: (t.cfloat(), gradient(t, 0).to(torch.cfloat))),
    ],
)
def test_what_has_no_kernel_gets_stocks_bits(name, settings, make):
    found = []
    for package in (torch.optim, embedlab.optim):
        start, grad = make(values(30, 4))
        table = nn.Parameter(start)
        optimizer = getattr(package, name)([table], lr=0.1, **settings)
        for _ in range(2):
            table.grad = grad.clone()
            optimizer.step()
        found.append(table)
    assert_same_bits(*found)


def test_dense_parameters_groups_closures_hooks_and_schedulers():
    found = []
    for package in (torch.optim, embedlab.optim):  # stock's first: from then on its class runs hooks too
        torch.manual_seed(0)
        table, late, head = nn.Embedding(20, 4, sparse=True), nn.Embedding(9, 4, sparse=True), nn.Linear(4, 1)
        optimizer = package.Adagrad([table.weight, *head.parameters()], lr=0.1, initial_accumulator_value=0.2)
        optimizer.add_param_group({"params": [late.weight], "lr": 0.3})
        if not optimizer.state[late.weight] and package is torch.optim:  # which older stock cannot start
            optimizer.state[late.weight].update(step=torch.tensor(0.0), sum=torch.full((9, 4), 0.2))
        scheduler, heard = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), []
        optimizer.register_step_post_hook(lambda *_, heard=heard: heard.append(1))

        def closure(optimizer=optimizer, table=table, late=late, head=head):
            optimizer.zero_grad()
            loss = head(table(torch.tensor([3, 3, 7])) + late(torch.tensor([1, 2, 1]))).square().sum()
            loss.backward()
            return loss

        losses = [(optimizer.step(closure).item(), scheduler.step())[0] for _ in range(3)]
        found.append([losses, len(heard), everything(optimizer)])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", [*NAMES, "AdamW", "RowWiseAdagrad"])
def test_grad_scaler_unscales_and_skips(name):
    found = []
    for scale in (1.0, 1024.0):
        module = embedlab.Embedding.from_pretrained(values(9, 4), freeze=False, sparse=True, coalesce=True)
        optimizer = getattr(embedlab.optim, name)(module.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        for factor in [1.0, 2.0] if scale == 1 else [1.0, torch.inf, 2.0]:
            optimizer.zero_grad()
            scaler.scale(module(torch.tensor([2, 5, 2])).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        found.append(module.weight)
    assert_same_bits(*found)
    assert not torch.equal(found[0], values(9, 4))


@pytest.mark.parametrize("name", ["Adagrad", "SparseAdam"])
def test_a_state_dict_of_another_shape_or_optimizer_is_refused(name):
    _, optimizer = trained(embedlab.optim, name, {"lr": 0.1}, values(90, 8))
    before = everything(optimizer)
    with pytest.raises(ValueError, match=r"has shape \(50, 8\), but the parameter has shape \(90, 8\)"):
        optimizer.load_state_dict(trained(torch.optim, name, {"lr": 7}, values(50, 8))[1].state_dict())
    other = {"Adagrad": "SparseAdam", "SparseAdam": "Adagrad"}[name]
    with pytest.raises(ValueError, match="another optimizer's"):
        optimizer.load_state_dict(trained(torch.optim, other, {"lr": 7}, values(90, 8))[1].state_dict())
    torch.testing.assert_close(everything(optimizer), before, rtol=0, atol=0)
    assert optimizer.param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("rows", [[1, 9], [9, 1], [-1, 2]], ids=str)
@pytest.mark.parametrize("name", [*NAMES, "AdamW", "RowWiseAdagrad"])
def test_a_bad_row_in_a_later_table_changes_nothing(name, rows):
    tables = [nn.Parameter(values(9, 4)) for _ in range(2)]
    optimizer = getattr(embedlab.optim, name)(tables, lr=0.1)
    tables[0].grad, tables[1].grad = (
        gradient(tables[0], 0),
        sparse(torch.tensor(rows), torch.ones(2, 4), (9, 4)),
    )
    before = everything(optimizer)
    with pytest.raises(IndexError, match="out of range"):
        optimizer.step()
    torch.testing.assert_close(everything(optimizer), before, rtol=0, atol=0)


def test_sparse_adam_refuses_a_dense_gradient_as_stock_does():
    tables = [nn.Parameter(values(9, 4)) for _ in range(2)]
    optimizer = embedlab.optim.SparseAdam(tables)
    tables[0].grad, tables[1].grad = gradient(tables[0], 0), torch.ones(9, 4)
    with pytest.raises(RuntimeError, match="does not support dense gradients"):
        optimizer.step()
    assert_same_bits(tables[0], values(9, 4))
    assert len(optimizer.param_groups[0]["params"]) == 2


def hundred_steps(name, dtype):
    """Large enough for five workers, and with rows that take more than one chunk."""
    rows, batch, size = [3, 4000, 700], 96, 12
    bags = embedlab.EmbeddingBagCollection(rows, 36, "mean", True, coalesce=True, dtype=dtype)
    bags.weight.data.copy_(values(sum(rows), 36))
    optimizer = getattr(embedlab.optim, name)(bags.parameters(), lr=0.05)
    for step in range(100):
        generator = torch.Generator().manual_seed(step)
        indices = torch.cat([torch.randint(count, (batch * size,), generator=generator) for count in rows])
        out = bags(indices, torch.arange(0, len(indices) + 1, size))
        out.backward(out.detach() - 1)
        optimizer.step()
        optimizer.zero_grad()
    return bags.weight.detach()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("SGD", F32), ("Adagrad", F32), ("SparseAdam", BF16), ("AdamW", F32), ("RowWiseAdagrad", BF16)],
)
def test_a_hundred_steps_give_the_same_table_everywhere(set_threads, name, dtype):
    found = []
    for threads in (1, 2, 5):
        set_threads(threads)
        found.append(hundred_steps(name, dtype))
    with emulator.serving():
        found.append(hundred_steps(name, dtype))
    assert found[0].isfinite().all()
    assert not torch.equal(found[0], values(*found[0].shape).to(dtype))
    for table in found[1:]:
        assert_same_bits(table, found[0])


def test_convert_keeps_the_scheduler_and_refuses_what_it_cannot_switch():
    weight = torch.nn.Parameter(torch.ones(3, 2))
    optimizer = torch.optim.SGD([weight], lr=1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    assert type(embedlab.optim.convert(optimizer)) is embedlab.optim.SGD
    for _ in range(2):
        weight.grad = torch.ones(3, 2).to_sparse(1)
        optimizer.step()
        scheduler.step()
    assert weight.eq(-0.5).all()

    with pytest.raises(TypeError, match="not RMSprop"):
        embedlab.optim.convert(torch.optim.RMSprop([weight]))
    wrapped = torch.optim.SGD([weight])
    wrapped.step = lambda: None
    with pytest.raises(TypeError, match="step was replaced"):
        embedlab.optim.convert(wrapped)
    assert type(wrapped) is torch.optim.SGD


def test_state_on_another_device_changes_nothing():
    tables = [nn.Parameter(values(9, 4)) for _ in range(2)]
    optimizer = embedlab.optim.Adagrad(tables, lr=0.1)
    for table in tables:
        table.grad = gradient(table, 0)
    optimizer.state[tables[1]]["sum"] = torch.empty(9, 4, device="meta")
    with pytest.raises(ValueError, match="on cpu has optimizer state on meta"):
        optimizer.step()
    assert tables[0].equal(values(9, 4)) and optimizer.state[tables[0]]["step"] == 0
