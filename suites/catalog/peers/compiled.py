"""Stock's ops under torch.compile, specialised to each case's shapes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.peers import enter, refuse_extras
from suites.catalog.problem import Call, Inputs
from suites.catalog.registry import Skipped, Unsupported

_OPS = {"embedding": functional.embedding, "embedding_bag": functional.embedding_bag, "gather": torch.gather}


def _apply(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return op(*args, **kwargs)


@lru_cache(maxsize=1)
def _compiled(case_id: str) -> Callable[..., Tensor]:
    # Dynamo counts recompilations per code object, so each case gets its own. With fullgraph,
    # whatever it cannot compile is an error, never stock's time under this name.
    fresh = FunctionType(_apply.__code__.replace(), globals())
    return torch.compile(fresh, fullgraph=True, dynamic=False)


def _settings() -> AbstractContextManager[Any]:
    from torch._functorch import config
    from torch._inductor import config as inductor

    inductor.compile_threads = 1  # a pool of compilers would start up during the timing
    return config.patch(donated_buffer=False)  # the backward phase reuses its graph


def compiled(inputs: Inputs) -> Call:
    from torch._dynamo import exc
    from torch._inductor.exc import InvalidCxxCompiler

    refuse_extras("torch.compile", inputs.case, ())
    forward = partial(_compiled(inputs.case.id), _OPS[inputs.case.suite], *inputs.args, **inputs.kwargs)
    try:
        forward()
    except exc.TorchDynamoException as error:
        missing = isinstance(getattr(error, "inner_exception", None), InvalidCxxCompiler)
        raise (Skipped if missing else Unsupported)(str(error).strip().partition("\n")[0]) from error
    return Call(forward)


for _suite in _OPS:
    enter("torch-compile", _suite, context=_settings, usage="torch.compile(model)")(compiled)
