"""Whether a remedy trains the model as the user's step does, or as that step would in higher precision."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from suites.diagnosis import precision, training
from suites.diagnosis.fingerprint import digest
from suites.diagnosis.remedies import Remedy
from suites.model.errors import Failed
from suites.results.diagnoses import Outcome

# Of the distance that the parameters moved. Adam and Adagrad turn a gradient that is mere rounding into a
# full step, so the limit is far above one rounding, and far below what another algorithm gives.
_ROUNDING, _ROUNDING_IN_16_BITS = 0.02, 0.2
# In 16 bits a rounding is as large as most updates. Excused everywhere, it would pass a frozen table.
_EXCUSED_IN_16_BITS = 8  # elements of a parameter


@dataclass(frozen=True)
class Parameters:
    """A model's trained parameters, by name."""

    values: dict[str, Tensor]
    tables: list[str]

    @classmethod
    def load(cls, path: Path) -> "Parameters":
        return cls(*torch.load(path, weights_only=True))


class Judge:
    """Every reference is the user's own step. No remedy is held against itself or against another."""

    def __init__(self, start: Parameters, written: Parameters, train: Callable[[Remedy], Parameters]) -> None:
        self._start, self._written, self._train = start, written, train
        self._digest = digest(written.values)
        self._narrow = any(parameter.element_size() < 4 for parameter in written.values.values())
        self._rounding = _ROUNDING_IN_16_BITS if self._narrow else _ROUNDING
        self._noise = 0.0
        self.finite = all(bool(final.isfinite().all()) for final in written.values.values())

    def allow_for(self, repeat: Parameters) -> None:
        """A second run of the step as written shows how far it varies by itself."""
        self._noise = self._difference(repeat, [self._written])

    def judged(self, outcome: Outcome, trained: Parameters, same_data: bool) -> Outcome:
        """`same_data` is false where two runs of the step as written get different inputs."""
        steady, limit = self._noise <= self._rounding, max(self._rounding, 3 * self._noise)
        difference = self._difference(trained, [self._written])
        outcome = replace(outcome, status="ok", same_bits=digest(trained.values) == self._digest)
        if difference <= limit and steady and self.finite:
            return replace(outcome, difference=difference)
        if difference <= limit or (not steady and not same_data and math.isfinite(difference)):
            return replace(outcome, same_bits=None)  # the step as written is no standard to meet
        if self._difference(trained, [self._written, *self._precise]) <= limit:
            return replace(outcome, difference=difference, more_exact=True)
        reason = (
            f"its parameters are off by {difference:.0%} of how far they moved"
            if math.isfinite(difference)
            else "it leaves NaN or infinity in other parameters than the step as written does"
        )
        return replace(outcome, status="wrong", difference=difference, reason=reason)

    @cached_property
    def _precise(self) -> list[Parameters]:
        """They cost memory and time, so they wait until a remedy differs from the step as written."""
        found: list[Parameters] = []
        for variant in [precision.WIDE_SUMS, *[precision.WIDE_SUMS_AND_UPDATES] * self._narrow]:
            # A step that cannot run so gives no reference, and the remedy is then not excused.
            with suppress(Failed):
                found.append(self._train(variant))
        return found

    def _difference(self, trained: Parameters, references: Sequence[Parameters]) -> float:
        """As a share of how far the parameters moved: the worst of the whole model and each table.

        Each parameter is held against the reference that it is nearest to.
        """
        errors, moves = {}, {}
        for name in self._written.values:
            finals = [reference.values[name] for reference in references]
            # A lazy module's parameter has no start, and counts as moved from zero.
            own, start = trained.values[name], self._start.values.get(name, torch.zeros(()))
            errors[name], moves[name] = min(
                (_beyond_rounding(own, end), _moved(start, end)) for end in finals
            )
        pairs = [(errors[name], moves[name]) for name in self._written.tables if moves.get(name)]
        pairs.append((math.hypot(*errors.values()), math.hypot(*moves.values())))
        return max(error / move if move else error and math.inf for error, move in pairs)


def _gaps(one: Tensor, other: Tensor) -> Tensor:
    return (one.to(torch.promote_types(other.dtype, torch.float32)) - other).abs()


def _moved(start: Tensor, final: Tensor) -> float:
    return float(_gaps(start, final).nan_to_num_(0, 0).norm())


def _beyond_rounding(own: Tensor, final: Tensor) -> float:
    """Each update may round an element the other way, which is all of an update that is smaller than that."""
    if not own.isfinite().equal(final.isfinite()):
        return math.inf
    gaps, sizes = _gaps(own, final).nan_to_num_(0, 0).flatten(), final.abs().nan_to_num_(0, 0).flatten()
    narrow = final.element_size() < 4
    excused = gaps.topk(min(_EXCUSED_IN_16_BITS, len(gaps))).indices if narrow else slice(None)
    gaps[excused] -= training.UPDATES_IN_ALL * torch.finfo(final.dtype).eps * sizes[excused]
    return float(gaps.clamp_(min=0).norm())
