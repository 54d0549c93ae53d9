"""Everything about an implementation that needs no clock: correctness, bits and memory."""

import math
import re
from collections.abc import Sequence

import torch

from suites import devices
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite_of
from suites.engine import bits
from suites.engine.check import Outcome, check, shape_of
from suites.engine.trial import Trial
from suites.model.errors import Skipped, Unsupported
from suites.model.measurement import Measurement

REPEATS = 10

Passed = dict[tuple[str, bool], Outcome]  # by digest and strictness: equal bytes need only one check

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


def examine(
    trial: Trial, expected: Sequence[Expected], thread_counts: Sequence[int], passed: Passed
) -> Measurement:
    """Check the result, then repeat it, then weigh it."""
    dtype = getattr(torch, trial.case.dtype)
    _poison(expected, dtype, trial.device)
    results = trial.result()
    digest = bits.digest(result for result in results if isinstance(result, torch.Tensor))
    key = (digest, trial.impl.strict)
    known = passed.get(key) if len(results) == len(expected) else None
    outcome = known or check(results, expected, dtype, trial.impl.strict)
    if outcome.fault:
        return Measurement("wrong", f"the result {outcome.fault}", outcome.rel_error)
    passed[key] = outcome
    size = bits.output_bytes(results)
    first = [part.clone() for part in bits.parts(results)]  # an op may reuse its output buffer
    del results

    differences: list[str | None] = []
    threads = torch.get_num_threads()
    try:
        for count in [*[threads] * (REPEATS - 1), *thread_counts]:
            if count != torch.get_num_threads():
                torch.set_num_threads(count)
            results = trial.result()
            differences.append(bits.difference(first, results))
            # Other bits need their own check: once among the repeats, and at each thread count.
            unchecked = differences[-1] and (count != threads or not any(differences[:-1]))
            if unchecked and (again := check(results, expected, dtype, trial.impl.strict)).fault:
                reason = f"on a later run with {count} threads, the result {again.fault}"
                return Measurement("wrong", reason, again.rel_error)
            del results
    finally:
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
    del first
    repeats, others = differences[: REPEATS - 1], differences[REPEATS - 1 :]
    return Measurement(
        "ok",
        rel_error=outcome.rel_error,
        digest=digest,
        output_bytes=size,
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
