"""A two-layer network that classifies a graph's nodes, written with `x[senders]` and `index_add_`.

python -m suites.run --model examples/graph_network.py
"""

import torch
from torch import Tensor, nn

NODES, EDGES, WIDTH, CLASSES = 20_000, 150_000, 64, 16


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, CLASSES)
        # A made-up graph, in which a few nodes have many of the edges.
        self.senders, self.receivers = (NODES * torch.rand(2, EDGES) ** 2).long()
        self.degrees = self.receivers.bincount(minlength=NODES).clamp(min=1)[:, None]
        self.features, self.labels = torch.randn(NODES, WIDTH), torch.randint(CLASSES, (NODES,))

    def mean_of_neighbours(self, x: Tensor) -> Tensor:
        messages = x[self.senders]
        return torch.zeros_like(x).index_add_(0, self.receivers, messages) / self.degrees

    def forward(self) -> Tensor:
        hidden = self.mean_of_neighbours(self.first(self.features)).relu()
        return self.mean_of_neighbours(self.second(hidden))


def build() -> tuple[GraphNetwork, torch.optim.Optimizer]:
    model = GraphNetwork()
    return model, torch.optim.Adam(model.parameters(), lr=0.01)


def step(model: GraphNetwork, optimizer: torch.optim.Optimizer) -> None:
    nn.functional.cross_entropy(model(), model.labels).backward()
    optimizer.step()
    optimizer.zero_grad()
