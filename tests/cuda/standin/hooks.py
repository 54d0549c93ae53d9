"""Patches each module as it is imported. A comparison's parent must not import embedlab, so none is early."""

import sys
from importlib import import_module
from importlib.util import find_spec


def _torch(_):
    for part in ("runtime", "streams", "tensors", "profiler"):
        import_module(f"tests.cuda.standin.{part}").install()


def _nvml(module):
    import_module("tests.cuda.standin.nvml").install(module)


def _native(module):
    import_module("tests.cuda.standin.backends").install(module)


def _build_cuda(module):
    module.library = lambda: import_module("tests.cuda.emulator").library("emulated", ["-O1"])


class _Finder:
    def __init__(self, patches):
        self.patches, self.finding = patches, False

    def find_spec(self, name, path=None, target=None):
        if name not in self.patches or self.finding:
            return None
        self.finding = True
        try:
            spec = find_spec(name)
        finally:
            self.finding = False
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), self.patches[name](module))
        return spec


def install():
    patches = {"torch": _torch, "pynvml": _nvml, "embedlab._native": _native}
    sys.meta_path.insert(0, _Finder(patches | {"embedlab.build.cuda": _build_cuda}))
