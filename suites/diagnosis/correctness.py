"""Whether a remedy trains the model as the user's step does, or as that step would in higher precision."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from suites.diagnosis import precision, training
from suites.diagnosis.fingerprint import digest
from suites.diagnosis.remedies import TABLES
from suites.diagnosis.subject import Script, Subject
from suites.results.diagnoses import Outcome

Parameters = Sequence[Tensor]

# Of the distance that the parameters moved. Adam and Adagrad turn a gradient that is mere rounding into a
# full step, so the limit is far above one rounding, and far below what another algorithm gives.
_ROUNDING, _ROUNDING_IN_16_BITS = 0.02, 0.2
# In 16 bits a rounding is as large as most updates. Excused everywhere, it would pass a frozen table.
_EXCUSED_IN_16_BITS = 8  # elements of a parameter


class Judge:
    """Every reference is the user's own step. No remedy is held against itself or against another."""

    def __init__(self, script: Script, plan: training.Plan, start: Parameters, written: Subject) -> None:
        self._script, self._plan, self._start = script, plan, start
        self._written, self._digest = written.snapshot(), digest(written.parameters())
        tables = {module.weight for module in written.model.modules() if isinstance(module, TABLES)}
        self._tables = [place for place, parameter in enumerate(written.parameters()) if parameter in tables]
        self._narrow = any(parameter.element_size() < 4 for parameter in start)
        self._rounding = _ROUNDING_IN_16_BITS if self._narrow else _ROUNDING
        self._noise = 0.0
        self.finite = all(bool(final.isfinite().all()) for final in self._written)

    def allow_for(self, repeat: Subject) -> None:
        """A second run of the step as written shows how far it varies by itself."""
        self._noise = self._difference(repeat, [self._written])

    def judged(self, outcome: Outcome, subject: Subject, same_data: bool) -> Outcome:
        """`same_data` is false where two runs of the step as written get different inputs."""
        steady, limit = self._noise <= self._rounding, max(self._rounding, 3 * self._noise)
        difference = self._difference(subject, [self._written])
        outcome = replace(outcome, status="ok", same_bits=digest(subject.parameters()) == self._digest)
        if difference <= limit and steady and self.finite:
            return replace(outcome, difference=difference)
        if difference <= limit or (not steady and not same_data and math.isfinite(difference)):
            return replace(outcome, same_bits=None)  # the step as written is no standard to meet
        if self._difference(subject, [self._written, *self._precise]) <= limit:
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
            with suppress(RuntimeError), torch.compiler.set_stance("force_eager"):
                found.append(training.train(self._script, variant, self._plan).subject.snapshot())
        return found

    def _difference(self, subject: Subject, references: Sequence[Parameters]) -> float:
        """As a share of how far the parameters moved: the worst of the whole model and each table.

        Each parameter is held against the reference that it is nearest to.
        """
        errors, moves = [], []
        for own, start, *finals in zip(subject.parameters(), self._start, *references, strict=True):
            error, move = min((_beyond_rounding(own, final), _moved(start, final)) for final in finals)
            errors.append(error)
            moves.append(move)
        pairs = [(errors[place], moves[place]) for place in self._tables if moves[place]]
        pairs.append((math.hypot(*errors), math.hypot(*moves)))
        return max(error / move if move else error and math.inf for error, move in pairs)


def _gaps(one: Tensor, other: Tensor) -> Tensor:
    return (one.detach().cpu().to(torch.promote_types(other.dtype, torch.float32)) - other).abs()


def _moved(start: Tensor, final: Tensor) -> float:
    return float(_gaps(start, final).nan_to_num_(0, 0).norm())


def _beyond_rounding(own: Tensor, final: Tensor) -> float:
    """Each update may round an element the other way, which is all of an update that is smaller than that."""
    if not own.isfinite().cpu().equal(final.isfinite()):
        return math.inf
    gaps, sizes = _gaps(own, final).nan_to_num_(0, 0).flatten(), final.abs().nan_to_num_(0, 0).flatten()
    narrow = final.element_size() < 4
    excused = gaps.topk(min(_EXCUSED_IN_16_BITS, len(gaps))).indices if narrow else slice(None)
    gaps[excused] -= training.UPDATES_IN_ALL * torch.finfo(final.dtype).eps * sizes[excused]
    return float(gaps.clamp_(min=0).norm())
