"""A plug-in of ops whose behaviour is known, so that the tests can see what the harness makes of them."""

import ctypes
import itertools
import os
import time

import numpy as np
import torch
from torch.nn.functional import embedding

import suites

SLEEP_S = 0.02
TENSOR_BYTES = 8_000_000
MALLOC_BYTES = 48_000_000
_calls = itertools.count()
_late_calls = itertools.count()


def plant(function):
    return suites.implementation(function.__name__, "embedding")(function)


def on_gradient(indices, weight, change):
    """An embedding whose backward passes its result through `change`."""
    alias = weight.view_as(weight)
    alias.register_hook(change)
    return embedding(indices, alias)


def nudged(grad, which):
    """Moves one element by one unit in the last place, which is within the error bound."""
    flat = grad.clone().view(-1)
    places = flat.nonzero().view(-1)
    flat.view(torch.int32)[places[which % len(places)]] ^= 1
    return flat.view_as(grad)


@plant
def sleeps(indices, weight):
    return on_gradient(indices, weight, lambda grad: time.sleep(SLEEP_S))


@plant
def allocates(indices, weight):
    def hold(grad):
        torch.ones(TENSOR_BYTES, dtype=torch.uint8)

    return on_gradient(indices, weight, hold)


@plant
def mallocs(indices, weight):
    def hold(grad):
        np.ones(MALLOC_BYTES, np.uint8)

    return on_gradient(indices, weight, hold)


@plant
def varies(indices, weight):
    return on_gradient(indices, weight, lambda grad: nudged(grad, next(_calls) % 3))


@plant
def varies_by_process(indices, weight):
    return on_gradient(indices, weight, lambda grad: nudged(grad, os.getpid()))


@plant
def varies_by_threads(indices, weight):
    return on_gradient(indices, weight, lambda grad: nudged(grad, torch.get_num_threads()))


@plant
def wrong(indices, weight):
    return on_gradient(indices, weight, lambda grad: grad * 1.001)


@plant
def wrong_later(indices, weight):
    return on_gradient(indices, weight, lambda grad: grad * (2 if next(_late_calls) > 3 else 1))


@plant
def nan(indices, weight):
    return on_gradient(indices, weight, lambda grad: grad.index_fill(0, indices[:1], torch.nan))


@plant
def scribbles(indices, weight):
    indices.fill_(0)
    return embedding(indices, weight)


@plant
def segfaults(indices, weight):
    ctypes.string_at(0)


@plant
def hangs(indices, weight):
    time.sleep(3600)


@plant
def exhausts(indices, weight):
    return torch.empty(2**60, dtype=torch.uint8)


@plant
def raises(indices, weight):
    raise ValueError("[bold]planted\x1b[0m")


@plant
def declines(indices, weight):
    raise suites.Unsupported("not today")


@plant
def innocent(indices, weight):
    return embedding(indices, weight)
