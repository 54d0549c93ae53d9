"""Stock's ops under torch.compile, specialised to each case's shapes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops import aggregate, ours
from suites.catalog.peers import enter, refuse_extras
from suites.catalog.problem import Call, Inputs
from suites.catalog.registry import Skipped, Unsupported
from suites.catalog.studies import graph_network


def _apply(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return op(*args, **kwargs)


@lru_cache(maxsize=2)
def _compiled(case_id: str, enabled: bool) -> Callable[..., Tensor]:
    # Dynamo counts recompilations per code object, so each case gets its own. With fullgraph,
    # whatever it cannot compile is an error, never stock's time under this name.
    fresh = FunctionType(_apply.__code__.replace(), globals())
    return torch.compile(fresh, fullgraph=True, dynamic=False)


@contextmanager
def _settings(enabled: bool) -> Iterator[None]:
    from torch._functorch import config
    from torch._inductor import config as inductor

    inductor.compile_threads = 1  # a pool of compilers would start up during the timing
    # The backward phase reuses its graph.
    with config.patch(donated_buffer=False), ours.enabled() if enabled else nullcontext():
        yield


def compiled(function: Callable[..., Tensor], enabled: bool, inputs: Inputs) -> Call:
    from torch._dynamo import exc
    from torch._inductor.exc import InvalidCxxCompiler

    refuse_extras("torch.compile", inputs.case, ())
    forward = partial(_compiled(inputs.case.id, enabled), function, *inputs.args, **inputs.kwargs)
    try:
        forward()
    except exc.TorchDynamoException as error:
        missing = isinstance(getattr(error, "inner_exception", None), InvalidCxxCompiler)
        raise (Skipped if missing else Unsupported)(str(error).strip().partition("\n")[0]) from error
    return Call(forward)


def register(suite: str, function: Callable[..., Tensor], enabled: bool = False) -> None:
    """Enters `function` compiled, and with `enabled` also compiled under `embedlab.enable()`."""
    usage = "torch.compile(model)"
    enter("torch-compile", suite, context=partial(_settings, False), usage=usage)(
        partial(compiled, function, False)
    )
    if enabled:
        traits: dict[str, Any] = {
            "context": partial(_settings, True),
            "origin": "ours",
            "usage": f"embedlab.enable(); {usage}",
        }
        enter("embedlab-enable-compile", suite, **traits)(partial(compiled, function, True))


register("embedding", functional.embedding)
register("embedding_bag", functional.embedding_bag)
register("gather", torch.gather)
register("aggregate", aggregate.spelled_out, enabled=True)
register("graph_network", graph_network.loss, enabled=True)
