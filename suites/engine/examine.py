"""Everything about an implementation that needs no clock: correctness, bits and memory."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import torch

from suites import devices
from suites.catalog.problem import Expected, Inputs, Results
from suites.catalog.registry import suite_of
from suites.engine import bits, varying
from suites.engine.check import check, shape_of
from suites.engine.thinned import Thinned
from suites.engine.trial import Trial
from suites.model.errors import Skipped, Unsupported
from suites.model.measurement import Measurement

REPEATS = 10

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)
_CUDA_BOILERPLATE = re.compile(r"\n(Search for `cuda|CUDA kernel errors might be).*", re.DOTALL)
_NOT_IMPLEMENTED = re.compile(
    r"not implemented|does not have a deterministic implementation|Long but found Int"
)


def failure(error: BaseException, ours: bool = False) -> tuple[str, str]:
    """The status and reason for an exception. Our ops claim every case, so none is excused them."""
    text = " ".join(_CUDA_BOILERPLATE.sub("", str(error)).split())[:500]
    if isinstance(error, Skipped):
        return "skipped", text
    missing = isinstance(error, NotImplementedError) or _NOT_IMPLEMENTED.search(text)
    if isinstance(error, Unsupported) or (missing and not ours):
        return "unsupported", text or "not implemented"
    full = isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(text)
    return "out_of_memory" if full else "crashed", f"{type(error).__name__}: {text}"


def expect(inputs: Inputs) -> Sequence[Expected]:
    with torch.no_grad():
        if inputs.reset:
            inputs.reset()
        return suite_of(inputs.case).reference(inputs)


class Judge:
    """Gives the status of each result for one batch."""

    def __init__(self, inputs: Inputs) -> None:
        self.expected, self._dtype = expect(inputs), getattr(torch, inputs.case.dtype)
        self._thinned = Thinned(inputs, self.expected)
        # By digest and strictness: equal bytes need only one check.
        self._passed: dict[tuple[str, bool], Measurement] = {}

    def first_result(self, trial: Trial) -> tuple[Measurement, list[torch.Tensor]]:
        """Its status, and unless it is wrong a copy of its parts."""
        _poison(self.expected, self._dtype, trial.device)
        results = trial.result()
        tensors = [result for result in results if isinstance(result, torch.Tensor)]
        digest = bits.digest(tensors)
        key = (digest, trial.impl.strict)
        known = self._passed.get(key) if len(results) == len(self.expected) else None
        # Copied first, since an op may reuse its output buffer and `status` may call it again.
        parts = [part.clone() for part in bits.parts(tensors)]
        found = known or self.status(trial, results)
        if not found.measured:
            return found, []
        self._passed[key] = found
        return replace(found, digest=digest, output_bytes=bits.output_bytes(parts), suite_columns={}), parts

    def status(self, trial: Trial, results: Results) -> Measurement:
        outcome = check(results, self.expected, self._dtype, trial.impl.strict)
        if outcome.fault:
            return Measurement("wrong", f"the result {outcome.fault}", outcome.rel_error)
        if not outcome.far:
            return Measurement("ok", rel_error=outcome.rel_error)
        off = f"the result is off by up to {100 * (outcome.rel_error or 0):.3g}% of its largest value"
        if not self._thinned.possible:
            return Measurement("wrong", off, outcome.rel_error)
        if self._thinned.fault(trial):
            return Measurement(
                "wrong", f"{off}, and is wrong where the sums are short too", outcome.rel_error
            )
        return Measurement("inexact", f"{off}, from rounding in long sums", outcome.rel_error)


def examine(trial: Trial, judge: Judge, thread_counts: Sequence[int]) -> Measurement:
    """Check the result, then repeat it, then weigh it."""
    found, first = judge.first_result(trial)
    if not found.measured:
        return found

    differences: list[str | None] = []
    threads = torch.get_num_threads()
    counts = [*[threads] * (REPEATS - 1), *thread_counts]
    try:
        for count in counts:
            if count != torch.get_num_threads():
                torch.set_num_threads(count)
            results = trial.result()
            differences.append(bits.difference(first, results))
            # Other bits need their own check: once among the repeats, and at each thread count.
            unchecked = differences[-1] and (count != threads or not any(differences[:-1]))
            if unchecked and not (again := judge.status(trial, results)).ok:
                if not again.measured:
                    return replace(again, reason=f"on a later run with {count} threads, {again.reason}")
                if found.ok:
                    found = replace(
                        found, status=again.status, reason=again.reason, rel_error=again.rel_error
                    )
            del results
    finally:
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
    del first
    repeats, others = differences[: REPEATS - 1], differences[REPEATS - 1 :]
    if any(differences) and varying.is_sought(trial):
        count = next(count for count, differs in zip(counts, differences, strict=True) if differs)
        found = replace(found, varying_op=varying.first_op(trial, count))
    return replace(
        found,
        peak_bytes=peak_bytes(trial),
        deterministic=not any(differences),
        deterministic_repeat=not any(repeats),
        deterministic_threads=not any(others) if others else None,
        determinism_runs=1 + len(differences),
        distinct_results=len({None, *repeats}),
    )


def peak_bytes(trial: Trial) -> int | None:
    trial.beat()
    with trial.context():
        trial.reset()
        return devices.get(str(trial.device)).peak_bytes(trial.works[0])


def _poison(expected: Sequence[Expected], dtype: torch.dtype, device: torch.device) -> None:
    """Leave NaN in the freed memory that an output is likely to get, not a rival's right answer."""
    sizes = [math.prod(shape_of(want)) for want in expected]
    blocks = [torch.full((size,), torch.nan, dtype=dtype, device=device) for size in sizes]
    del blocks
