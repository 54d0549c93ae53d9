"""Where two runs first differ, and what a report then says."""

import os
import time
from dataclasses import replace

import pytest
import torch
from torch import nn

import embedlab
import suites
from suites.cli import compare
from suites.diagnosis import remedies
from suites.results import diagnoses
from suites.results.diagnosis_text import repeatability

pytestmark = pytest.mark.usefixtures("untimed")

INDEX = torch.tensor([2, 0, 2])


def noise():
    return int.from_bytes(os.urandom(2)) / 2**16


@torch.library.custom_op("planted::noisy_gather", mutates_args=())
def noisy_gather(x: torch.Tensor) -> torch.Tensor:
    return x + noise()


noisy_gather.register_fake(torch.empty_like)


@torch.library.custom_op("embedlab::noisy", mutates_args=())
def noisy_lookup(x: torch.Tensor) -> torch.Tensor:
    """Stands for atomics, which might repeat by luck. enable() cures it."""
    return x + (0 if embedlab.takeover.depth() else 1e-4 * noise())


@torch.library.custom_op("planted::split_sum", mutates_args=())
def split_sum(x: torch.Tensor) -> torch.Tensor:
    return x * (1 + 1e-3 * torch.get_num_threads())


class NoisyBackward(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return noisy_lookup(gradient)


class Layer(nn.Module):
    """Applies `change` from its eleventh call on."""

    def __init__(self, change):
        super().__init__()
        self.change, self.calls = change, 0

    def forward(self, x):
        self.calls += 1
        return self.change(x) if self.calls >= 11 else x


def diagnose(change, out=None, **options):
    def build():
        model = nn.Sequential(nn.Embedding(4, 8), nn.Dropout(0.1), Layer(change), nn.Linear(8, 1))
        return model, torch.optim.SGD(model.parameters(), 0.01)

    def step(model, optimizer):
        scratch = torch.empty(1000).index_copy_(0, INDEX[:1], torch.ones(1))  # the rest is never filled
        (model(INDEX).square().sum() * scratch[2]).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.tensor(noise()).mul(2).item()  # which differs in every step, and changes nothing

    return suites.diagnose(build, step, out=out, **options)


@pytest.mark.parametrize(
    ("change", "op", "phrase"),
    [
        (lambda x: x * noisy_gather(torch.ones(1)), "planted::noisy_gather", "It is not a lookup"),
        (lambda x: x * noisy_lookup(torch.ones(1)), "embedlab::noisy", "It is a lookup"),
        (lambda x: x * torch.rand(1, generator=seeded_by_the_clock()), "aten::rand", "the same inputs"),
        (lambda x: x * noise(), "aten::mul", "not to blame"),
        (lambda x: x * torch.tensor([noise()]), "torch.tensor", "not to blame"),
        (lambda x: NoisyBackward.apply(x), "embedlab::noisy", "in the backward of the call at"),
    ],
)
def test_noise_from_step_11_is_traced_to_its_op_module_and_line(change, op, phrase, plant):
    plant()
    report = diagnose(change)
    found, line = report.divergence, f"test_differences.py:{change.__code__.co_firstlineno}"
    if found.backward:
        line = f"test_differences.py:{NoisyBackward.forward.__code__.co_firstlineno + 2}"
    assert (found.step, found.op.partition(".g")[0].removesuffix(".Tensor")) == (11, op)
    assert (found.module, found.line, report.reproducible) == ("2 (Layer)", line, False)
    assert all(part in repeatability(report) for part in (phrase, "step 11", line, "2 (Layer)"))


def seeded_by_the_clock():
    return torch.Generator().manual_seed(time.time_ns())


def test_a_value_that_is_older_than_the_step_that_uses_it_is_traced_back(plant):
    def build():
        model = nn.Embedding(4, 8)
        model.delayed = [torch.ones(1)] * 3
        return model, torch.optim.SGD(model.parameters(), 0.01)

    def step(model, optimizer):
        model.delayed.append(noisy_gather(torch.ones(1)) if len(model.delayed) == 4 else torch.ones(1))
        (model(INDEX).sum() * model.delayed[-4]).backward()
        optimizer.step()

    plant()
    found = suites.diagnose(build, step, out=None).divergence
    assert (found.step, found.op, found.other_inputs) == (2, "planted::noisy_gather", False)


def test_other_starting_parameters_are_named(plant):
    def build():
        model = nn.Embedding.from_pretrained(torch.full((4, 8), noise()), freeze=False)
        return model, torch.optim.SGD(model.parameters(), 0.01)

    plant()
    report = suites.diagnose(build, lambda m, o: (m(INDEX).sum().backward(), o.step()), out=None)
    assert "differ before their first step, in parameter weight" in repeatability(report)


def test_each_cure_is_tried_past_the_step_that_differs():
    text = repeatability(diagnose(NoisyBackward.apply))
    assert "With torch's deterministic flag, two runs still differed." in text
    assert "With embedlab.enable(), two runs agreed over 20 steps." in text


def test_a_claim_that_it_repeats_names_its_steps_and_threads(plant, set_threads):
    plant()
    set_threads(2)
    text = repeatability(diagnose(NoisyBackward.apply, steps=10))
    assert "over 10 steps. So did a run on 1 thread." in text

    report = diagnose(lambda x: x * split_sum(torch.ones(1)))
    assert report.reproducible and report.other_threads.divergence.op == "planted::split_sum"
    assert "A run on 1 thread did not. The first difference is in step 11" in repeatability(report)


def test_a_compiled_scatter_is_named_with_its_cure(plant):
    @torch.compile(backend="eager")
    def layer(x):
        """Real atomics might repeat by luck, so this noise stands for them."""
        atomic = torch.compiler.is_compiling() and not embedlab.takeover.depth()
        return x[INDEX] * (1 + 1e-4 * noisy_gather(torch.ones(1)) if atomic else 1)

    def build():
        table = nn.Embedding(4, 8)
        return table, torch.optim.SGD(table.parameters(), 0.1)

    def step(table, optimizer):
        nn.functional.dropout(layer(table.weight), 0.1).sum().backward()
        optimizer.step()

    plant(remedies.ENABLE)
    report = suites.diagnose(build, step, out=None)
    assert "a scatter that torch.compile generated, which is a lookup" in repeatability(report)
    assert report.advised.remedy == "embedlab.enable()" and report.advised.reproducible


@torch.library.custom_op("planted::efficient_attention", mutates_args=())
def attention(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clone(), torch.tensor(time.time_ns())  # as a GPU's leaves its seed unwritten


def test_the_integers_that_attention_leaves_unwritten_are_not_blamed(plant):
    plant()
    found = diagnose(lambda x: x * noisy_gather(attention(torch.ones(1))[0])).divergence
    assert found.op == "planted::noisy_gather"


def test_compare_names_the_first_step_and_parameter_that_differ(plant, tmp_path, capsys):
    plant()
    one, same, other = (
        str(diagnose(change, tmp_path).path) for change in (torch.clone, torch.clone, lambda x: x * 1.001)
    )
    assert compare.main([one, same]) == 0
    assert "the same, bit for bit, over 20 steps" in capsys.readouterr().out
    assert compare.main([one, other, f"--markdown={tmp_path / 'out.md'}"]) == 1
    said = "The first difference is in step 11, in the gradient of 3."
    assert said in capsys.readouterr().out and said in (tmp_path / "out.md").read_text()

    stored = diagnoses.read(one)
    strangers = {
        "kept no digests": replace(stored, diagnosis_id="a", digests=[]),
        "different models": replace(stored, diagnosis_id="b", digests=[{"parameter x": "0"}]),
    }
    refused = {phrase: [diagnoses.write(report, tmp_path)] for phrase, report in strangers.items()}
    refused |= {"no such file": ["gone.parquet"], "--threshold does not apply": [same, "--threshold=9%"]}
    for phrase, rest in refused.items():
        assert compare.main([one, *map(str, rest)]) == 2
        assert phrase in capsys.readouterr().err
