"""Fine-tuning distilgpt2 as a classifier of short texts, with four micro-batches to a step.

    pip install transformers
    python -m suites.run --model examples/distilgpt2.py

It downloads the model from the Hugging Face Hub, or takes the folder that $MODEL names.
"""

import os

import torch
import transformers
from torch import nn

MICRO_BATCHES, TEXTS, TOKENS = 4, 2, 16

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def build() -> tuple[nn.Module, torch.optim.Optimizer]:
    name = os.environ.get("MODEL", "distilbert/distilgpt2")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, pad_token_id=50_256)
    return model.train(), torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)


def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    for _ in range(MICRO_BATCHES):
        tokens = (50_000 ** torch.rand(TEXTS, TOKENS)).long()  # made up, and skewed as words are
        (model(tokens, labels=tokens[:, 0] % 2).loss / MICRO_BATCHES).backward()
    optimizer.step()
    optimizer.zero_grad()
