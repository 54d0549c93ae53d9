"""Ordinary training loops, with and without the two lines that make their gradients sparse."""

import io
import math

import pytest
import torch
from torch import nn

import embedlab
from tests.ops.gradients import gradient
from tests.ops.oracles import values

USERS, MOVIES, GENRES = 6_040, 3_953, 18


@pytest.fixture(autouse=True)
def one_thread(set_threads):
    """These steps are too small to gain from more, and would wait for any core that is busy."""
    set_threads(1)


class Ratings(nn.Module):
    """MovieLens-1M's sizes."""

    def __init__(self):
        super().__init__()
        self.users, self.movies = nn.Embedding(USERS, 32), nn.Embedding(MOVIES, 50)
        self.genres, self.movie_bias = nn.EmbeddingBag(GENRES + 1, 6, padding_idx=0), nn.Embedding(MOVIES, 1)
        self.head = nn.Sequential(nn.Linear(32 + 50 + 6, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, users, movies, genres):
        features = torch.cat([self.users(users), self.movies(movies), self.genres(genres)], dim=1)
        return (self.head(features) + self.movie_bias(movies))[:, 0]


def batch(seed, size=64):
    torch.manual_seed(seed)
    users, movies = ((count ** torch.rand(size)).long() - 1 for count in (USERS, MOVIES))
    return (users, movies, torch.randint(GENRES + 1, (size, 3))), ((users + movies) % 5 + 1).float()


def build(ours, steps, kind, **settings):
    torch.manual_seed(0)
    model = Ratings()
    optimizer = kind(model.parameters(), lr=0.01, **settings)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, total_steps=steps, cycle_momentum=kind is not torch.optim.Adagrad
    )
    if ours:
        embedlab.convert(model, sparse=True)
        embedlab.optim.convert(optimizer)
    return model, optimizer, scheduler, torch.amp.GradScaler("cpu", init_scale=256.0)


def restarted(parts, fresh):
    torch.save([part.state_dict() for part in parts], file := io.BytesIO())
    file.seek(0)
    for part, saved in zip(fresh, torch.load(file), strict=True):
        part.load_state_dict(saved)
    return fresh


def train(ours, steps, kind=torch.optim.AdamW, clip=True, wrap=lambda model: model, **settings):
    """`ours` is for before the restart, and for after it. Two steps overflow, and are skipped."""
    parts, clipped = build(ours[0], steps, kind, **settings), 0
    for step in range(steps):
        if step == steps // 2:
            parts = restarted(parts, build(ours[1], steps, kind, **settings))
        model, optimizer, scheduler, scaler = parts
        for micro_batch in range(2):
            inputs, ratings = batch(2 * step + micro_batch)
            loss = nn.functional.mse_loss(wrap(model)(*inputs), ratings)
            scaler.scale(loss * (math.inf if step in (1, steps - 3) else 1)).backward()
        if clip:
            scaler.unscale_(optimizer)
            clipped += 1 < nn.utils.clip_grad_norm_(model.parameters(), 1.0) < math.inf
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        assert model.users.weight.grad.is_sparse == ours[step >= steps // 2]
        optimizer.zero_grad(set_to_none=step % 3 > 0)
    assert scaler.get_scale() == 64 and (clipped > steps / 2 or not clip)
    return model.state_dict()


def assert_same_training(found, expected):
    torch.manual_seed(0)
    for name, start in Ratings().state_dict().items():
        assert (found[name] - expected[name]).norm() < 1e-4 * (expected[name] - start).norm(), name
    # After 200 steps, stock's own fused and plain AdamW differ by 2e-4.
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


def test_200_steps_of_adamw_end_with_stocks_parameters():
    assert_same_training(train((True, True), 200), train((False, False), 200))


@pytest.mark.parametrize("ours", [(True, False), (False, True)], ids=["to stock", "from stock"])
def test_a_run_changes_sides_at_its_checkpoint(ours):
    assert_same_training(train(ours, 12), train((False, False), 12))


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"weight_decay": 0.1}),
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
        (torch.optim.Adagrad, {"weight_decay": 0.1}),
    ],
)
def test_a_fused_optimizer_unscales_and_skips_for_itself(kind, settings, clip):
    found, expected = (train((ours, ours), 12, kind, clip, fused=True, **settings) for ours in (True, False))
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)


def test_a_compiled_model():
    found = train((True, True), 8, wrap=lambda model: torch.compile(model, backend="aot_eager"))
    assert_same_training(found, train((False, False), 8))


@pytest.mark.parametrize(("order", "lookups"), [(1, 40), (2, 40), (math.inf, 40), (2, 0)])
@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_a_sparse_gradient_is_clipping_the_dense_one(order, lookups, foreach):
    tables = [nn.Parameter(values(30, 4)) for _ in range(2)]
    tables[0].grad = gradient(tables[0], 0, lookups)
    tables[1].grad = tables[0].grad.to_dense()
    norms = [nn.utils.clip_grad_norm_(table, 0.5, order, foreach=foreach) for table in tables]
    torch.testing.assert_close(*norms)
    torch.testing.assert_close(tables[0].grad.to_dense(), tables[1].grad)
