"""Which op makes a whole step's bits change. A study's step also runs stock's matmuls and sums."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from suites.catalog.registry import suite_of
from suites.engine import bits
from suites.engine.trial import Trial


def is_sought(trial: Trial) -> bool:
    """An op's own row and an atomic sum need no search.

    Peers and plug-ins may be compiled, and a watcher would change how they run when they are timed.
    """
    impl = trial.impl
    eager = not impl.peer and impl.origin != "plugin"
    return suite_of(trial.case).kind == "study" and impl.sum_order != "atomic" and eager


def first_op(trial: Trial, threads: int) -> str | None:
    """The first op whose result differs between a run as it is and one with `threads`. None if none does."""
    usual = torch.get_num_threads()
    try:
        first = _results(trial)
        torch.set_num_threads(threads)
        second = _results(trial)
    except Exception:  # code that cannot be watched op by op has still been measured
        return None
    finally:
        torch.set_num_threads(usual)
    for (op, digest), (other_op, other_digest) in zip(first, second, strict=False):
        if op != other_op:
            break
        if digest != other_digest:
            return op
    return None


def _results(trial: Trial) -> list[tuple[str, str]]:
    log = _Log()
    trial.result(log)
    return log.results


class _Log(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.results: list[tuple[str, str]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # importing it takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view and "empty" not in func.name():
            written = tree_leaves(args if result is None else result)
            # A bag leaves some of the integers for its backward unwritten.
            floats = (value for value in written if isinstance(value, Tensor) and value.is_floating_point())
            self.results.append((func.name(), bits.digest(floats)))
        return result
