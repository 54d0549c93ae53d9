"""The names of torch.cuda that the suite may use. Any other one fails, as it does without a driver."""

import os
from types import SimpleNamespace

import torch

from tests.cuda.standin import NAME, machine
from tests.cuda.standin.card import CYCLES_PER_S, Card

_cards = [Card(number) for number in range(machine().gpus)]
_process = SimpleNamespace(current=0, initialised_in=None)


def number_of(device=None):
    number = device if device is None or isinstance(device, int) else torch.device(device).index
    return _process.current if number is None else number


def _initialise():
    _process.initialised_in = _process.initialised_in or os.getpid()
    if _process.initialised_in != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")


def card(device=None):
    """The device, with a context on it."""
    _initialise()
    chosen = _cards[number_of(device)]
    chosen.use()
    return chosen


def is_available():
    _process.initialised_in = _process.initialised_in or os.getpid()
    return True


def device_count():
    return len(_cards)


def current_device():
    return _process.current


def set_device(device):
    _process.current = card(device).number


def synchronize(device=None):
    card(device)


def get_device_capability(device=None):
    return tuple(machine().capability)


def get_device_properties(device=None):
    _initialise()
    major, minor = get_device_capability()
    return SimpleNamespace(
        name=NAME,
        uuid=f"standin-{number_of(device)}",
        total_memory=machine().memory_bytes,
        L2_cache_size=2**12,
        major=major,
        minor=minor,
    )


def mem_get_info(device=None):
    return card(device).free_bytes(), machine().memory_bytes


def empty_cache():
    for chosen in _cards:
        if chosen.opened:
            chosen.reserve(chosen.held)


def get_allocator_backend():
    return machine().allocator


def reset_peak_memory_stats(device=None):
    card(device).peak = card(device).held


def memory_stats(device=None):
    chosen, counted = card(device), get_allocator_backend() == "native"
    return {
        "requested_bytes.all.current": chosen.held * counted,
        "requested_bytes.all.peak": chosen.peak * counted,
    }


def _sleep(cycles):
    card().clock += cycles / CYCLES_PER_S


class Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self):
        self.card = card()
        self.time, self.waited_for = self.card.clock, False

    def synchronize(self):
        self.card.use()
        self.waited_for = True

    def elapsed_time(self, stop):
        assert stop.waited_for, "both events must be completed before calculating elapsed time"
        return round(1e3 * (stop.time - self.time), 9)


def install():
    for function in (
        *(is_available, device_count, current_device, set_device, synchronize, _sleep, Event),
        *(get_device_capability, get_device_properties, get_allocator_backend),
        *(mem_get_info, empty_cache, reset_peak_memory_stats, memory_stats),
    ):
        setattr(torch.cuda, function.__name__, function)
