"""The bindings see only CPU tensors, so the emulated kernels take the CPU's place there."""

from contextlib import contextmanager
from functools import partial

from tests.cuda.standin import machine

_switches = {}  # by device type: each puts that device's kernels in the one place


@contextmanager
def on_host():
    """Around a call on host tensors."""
    if "cpu" not in _switches or "cuda" not in _switches:
        yield
        return
    _switches["cpu"]()
    try:
        yield
    finally:
        _switches["cuda"]()


def install(native):
    def install_backend(device_type, library, symbol):
        assert device_type == "cuda" or machine().host_kernels, "a CUDA job called our ops on host tensors"
        getter = native.open_library(library)[symbol]
        _switches[device_type] = partial(native.bindings().embedlab_install_backend, False, getter)
        _switches.get("cuda", _switches[device_type])()
        native._loaded.add(device_type)

    native.install_backend = install_backend
