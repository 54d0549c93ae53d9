"""An ordinary training script, with nothing of embedlab's in it: ratings from users' and films' vectors.

embedlab diagnose -- python examples/train_ratings.py
"""

import argparse

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Ratings(nn.Module):
    def __init__(self, users: int, films: int, width: int) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(users, width), nn.Embedding(films, width)
        self.head = nn.Sequential(nn.Linear(2 * width, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))

    def forward(self, users: Tensor, films: Tensor) -> Tensor:
        return self.head(torch.cat([self.users(users), self.films(films)], dim=1))[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=160_000)
    parser.add_argument("--films", type=int, default=60_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--ratings", type=int, default=100_000)
    parser.add_argument("--batch", type=int, default=1_024)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save", default="ratings.pt")
    args = parser.parse_args()

    # Made up, with a few users and films in many of the ratings.
    users, films = ((rows ** torch.rand(args.ratings)).long() - 1 for rows in (args.users, args.films))
    data = TensorDataset(users, films, 1 + 4 * torch.rand(args.ratings))
    loader = DataLoader(data, args.batch, shuffle=True)
    model = Ratings(args.users, args.films, args.width)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scaler = torch.amp.GradScaler("cpu")
    try:
        for epoch in range(args.epochs):
            for users, films, stars in loader:
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(users, films), stars)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    finally:
        torch.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
