"""Streams, which run everything at once and in order, and graphs, which repeat the ops that they saw."""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Stream:
    def wait_stream(self, other):
        assert isinstance(other, Stream)


def current_stream():
    return Stream()


def stream(chosen):
    return nullcontext(chosen)


class CUDAGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        import embedlab

        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            context = embedlab.enabled if embedlab.takeover.depth() else nullcontext
            self.ops.append((context, op, args, kwargs or {}, result))
        return result

    def replay(self):
        """Each op writes its new result where the old one is."""
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for context, op, args, kwargs, old in self.ops:
                with context():
                    new = op(*args, **kwargs)
                for target, source in zip(_arrays(old), _arrays(new), strict=True):
                    target.copy_(source)


def _arrays(result):
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    return [part for t in tensors for part in ((t._indices(), t._values()) if t.is_sparse else (t,))]


@contextmanager
def graph(recording, stream):
    with recording:
        yield


def install():
    for function in (Stream, current_stream, stream, CUDAGraph, graph):
        setattr(torch.cuda, function.__name__, function)
    torch.cuda.profiler.profile = nullcontext
