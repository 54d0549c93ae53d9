"""A click model with 26 tables of very different sizes, as in Criteo's data, trained with Adagrad.

python -m suites.run --model examples/recommender.py
"""

from itertools import cycle

import torch
from torch import Tensor, nn

ROWS = [min(int(3 * 1.62**table), 200_000) for table in range(26)]
DIM, BATCH, BAG = 32, 1_024, 4


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, DIM, mode="mean") for rows in ROWS)
        self.head = nn.Sequential(nn.Linear(len(ROWS) * DIM, 128), nn.ReLU(), nn.Linear(128, 1))
        self.batches = cycle([made_up_batch() for _ in range(8)])

    def forward(self, ids: list[Tensor]) -> Tensor:
        pooled = [table(each) for table, each in zip(self.tables, ids, strict=True)]
        return self.head(torch.cat(pooled, dim=1))[:, 0]


def made_up_batch() -> tuple[list[Tensor], Tensor]:
    """A few ids of each table are far more popular than the rest."""
    ids = [(rows ** torch.rand(BATCH, BAG)).long() - 1 for rows in ROWS]
    return ids, torch.randint(2, (BATCH,)).float()


def build() -> tuple[Recommender, torch.optim.Optimizer]:
    model = Recommender()
    return model, torch.optim.Adagrad(model.parameters(), lr=0.01)


def step(model: Recommender, optimizer: torch.optim.Optimizer) -> None:
    ids, clicks = next(model.batches)
    nn.functional.binary_cross_entropy_with_logits(model(ids), clicks).backward()
    optimizer.step()
    optimizer.zero_grad()
