"""Telling a long sum that rounding has spoilt from one that is wrong.

Far from the answer, the two look alike: bfloat16 can lose most of a sum. So the implementation gets the same
indices again, with all but a few terms of each sum set to zero. Rounding can then explain almost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite_of
from suites.engine.check import check
from suites.engine.trial import Trial
from suites.inputs import seeded

_KEPT_TERMS = 8  # of the longest sum, on average


class Thinned:
    """One batch with short sums, which is built when the first implementation needs it."""

    def __init__(self, inputs: Inputs, expected: Sequence[Expected]) -> None:
        self._inputs, self._expected = inputs, expected

    def fault(self, trial: Trial) -> str | None:
        """What is wrong with the trial's result on this batch, if anything."""
        inputs, expected = self._problem
        results = Trial(trial.impl, [inputs], trial.device, trial.beat).result()
        return check(results, expected, getattr(torch, trial.case.dtype), trial.impl.strict).fault

    @property
    def possible(self) -> bool:
        return _summed(self._inputs) is not None

    @cached_property
    def _problem(self) -> tuple[Inputs, Sequence[Expected]]:
        terms = [torch.as_tensor(want.terms) for want in self._expected]
        place = max(range(len(terms)), key=lambda i: int(terms[i].max()) if terms[i].numel() else 0)
        longest = int(terms[place].max())
        long_sums = (2 * terms[place] >= longest).to(self._expected[place].value.device)
        share = min(0.5, _KEPT_TERMS / longest)
        while True:
            inputs = _with_share(self._inputs, share)
            with torch.no_grad():
                expected = suite_of(inputs.case).reference(inputs)
            # If the long sums kept no term at all, zeros would pass.
            if share >= 1 or ((expected[place].value != 0) & long_sums).any():
                return inputs, expected
            share *= 4


def _summed(inputs: Inputs) -> Tensor | None:
    """The operand whose elements are the terms. A loss's gradient has none."""
    if inputs.case.phase == "forward":
        return next(iter(inputs.wrt), None)
    return inputs.cotangents[0] if inputs.cotangents else inputs.upstream


def _with_share(inputs: Inputs, share: float) -> Inputs:
    """Keeps about this share of the terms, without their signs, so that no sum cancels."""
    whole = _summed(inputs)
    assert whole is not None
    drawn = seeded.below(whole.numel(), math.ceil(share * whole.numel()), "thinned")
    kept = torch.from_numpy(drawn).to(whole.device)
    thin = torch.zeros(whole.shape, dtype=whole.dtype, device=whole.device)
    thin.view(-1)[kept] = whole.detach().reshape(-1)[kept].abs()
    thin.requires_grad_(whole.requires_grad)

    def swap(operand: Any) -> Any:
        return thin if operand is whole else operand

    if inputs.reset and any(operand is whole for operand in inputs.args):
        inputs = replace(inputs, reset=partial(thin.detach().copy_, thin.detach().clone()))
    return replace(
        inputs,
        args=tuple(map(swap, inputs.args)),
        wrt=tuple(map(swap, inputs.wrt)),
        upstream=swap(inputs.upstream),
        cotangents=tuple(map(swap, inputs.cotangents)),
    )
