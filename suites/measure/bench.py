"""What a worker process does with a case."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

from suites import devices, plugins, registry
from suites.cases import Case
from suites.devices import Sample
from suites.measure import bits, facts
from suites.measure.floor import Bandwidth, measure_bandwidth
from suites.measure.settings import SECONDS_PER_IMPL, Settings
from suites.measure.timing import time_trials
from suites.problem import Inputs
from suites.store.schema import Row
from suites.trial import Trial, make_batches

Rows = dict[str, Row]  # by implementation
Pulse = Callable[[int | None], None]  # tells the parent which implementation is about to run, if any

_LAZY_BYTES = 2**18  # a first call that grows the process by more than this may have been loading something


class Bench:
    def __init__(self, settings: Settings, pulse: Pulse) -> None:
        self.settings, self._pulse = settings, pulse
        self.device = devices.get(settings.device)
        self._impls: Sequence[str] = ()
        self._rows: Rows = {}
        torch.set_num_threads(settings.threads)
        self.device.open()
        registry.load()
        plugins.load(settings.plugins)
        facts.use_full_precision()
        if settings.kernels:
            import_module("embedlab").load(self.device.type)
        # Autograd's first call imports modules. No implementation should pay for that.
        leaf = torch.ones(1, requires_grad=True, device=self.device.name)
        torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))
        gc.freeze()

    def free_bytes(self) -> int:
        return self.device.free_bytes()

    def bandwidth(self) -> Bandwidth:
        return measure_bandwidth(self.device, self.settings.preset == "smoke", self.settings.kernels)

    def race(self, case: Case, impls: Sequence[str], bandwidth: Bandwidth) -> Rows:
        """Check, repeat, weigh and time each implementation."""
        with self._case(impls) as rows:
            suite = registry.SUITES[case.suite]
            batches = make_batches(case, self.device.name)
            common = {**batches[0].columns, "input_digest": bits.input_digest(batches[0])}
            traffic = suite.traffic(batches[0])
            trials = self._examine(batches)

            def turn(trial: Trial, calls: int) -> Sample | None:
                with self._running(trial.impl.name, case):
                    return self.device.sample(trial, calls)
                return None

            gc.disable()
            times = time_trials(
                trials,
                self.device.shortest_sample_s,
                turn,
                SECONDS_PER_IMPL[self.settings.preset] * len(trials),
            )
            common |= asdict(bandwidth) | self.device.state()
            gc.enable()
            for trial in trials:
                if (name := trial.impl.name) in times:
                    rows[name] |= times[name] | _floor(trial, rows[name], traffic, bandwidth)
                    with self._running(name, case):
                        rows[name] |= suite.metrics(trial)
            for name in impls:
                rows[name] = common | rows[name]
        return rows

    def rerun(self, case: Case, impls: Sequence[str]) -> Rows:
        """In the second process: each implementation's digest, and the process's growth."""
        with self._case(impls) as rows:
            batches = make_batches(case, self.device.name, 1)
            for name in impls:
                with self._running(name, case):
                    trial = self._trial(name, batches)
                    results, growth = self.device.process_growth(trial.result)
                    digest, size = bits.digest(results), bits.output_bytes(results)
                    del results
                    if growth is not None and growth > size + _LAZY_BYTES:
                        growth = self.device.process_growth(trial.result)[1]
                    rows[name] = {"status": "ok", "digest": digest, "process_peak_bytes": growth}
                    del trial
        return rows

    def profile(self, case: Case, impls: Sequence[str], folder: Path) -> Rows:
        with self._case(impls) as rows:
            batches = make_batches(case, self.device.name, 1)
            for name in impls:
                with self._running(name, case):
                    path = import_module("suites.profiling").profile(self._trial(name, batches), folder)
                    rows[name] = {"status": "ok", "path": path}
        return rows

    def _examine(self, batches: list[Inputs]) -> list[Trial]:
        """Fill in the untimed facts, and return the trials that are right."""
        case = batches[0].case
        trials: list[Trial] = []
        expected = facts.expect(batches[0])
        passed: facts.Passed = {}
        threads = sorted({1, 2, 3} - {self.settings.threads})[:2] if self.device.varies_with_threads else []
        for number, name in enumerate(self._impls):
            versions = _versions(batches)
            with self._running(name, case):
                trial, beat = self._trial(name, batches), partial(self._pulse, number)
                self._rows[name] = facts.examine(trial, expected, threads, beat, passed)
            if not batches[0].reset and _versions(batches) != versions:
                self._rows[name] = {"status": "wrong", "reason": "it writes to its inputs"}
                batches = make_batches(case, self.device.name)
                trials = [self._trial(other.impl.name, batches) for other in trials]
            if self._rows[name]["status"] == "ok":
                trials.append(trial)
        return trials

    def _trial(self, name: str, batches: Sequence[Inputs]) -> Trial:
        return Trial(
            registry.IMPLEMENTATIONS[batches[0].case.suite][name], batches, torch.device(self.device.name)
        )

    @contextmanager
    def _case(self, impls: Sequence[str]) -> Iterator[Rows]:
        """An exception outside any implementation, as in building the inputs, fails them all."""
        self._impls, self._rows = impls, {}
        try:
            yield self._rows
        except Exception as error:
            self._rows |= {name: facts.failure(error, ours=True) for name in impls}
            self._leave_if_broken(error)
        finally:
            gc.enable()

    @contextmanager
    def _running(self, name: str, case: Case) -> Iterator[None]:
        """Whatever goes wrong in here, a crash or a hang included, is this implementation's."""
        self._pulse(self._impls.index(name))
        try:
            yield
            self.device.synchronize()
        except Exception as error:
            self._rows[name] = facts.failure(error, registry.IMPLEMENTATIONS[case.suite][name].ours)
            self._leave_if_broken(error)
        self._pulse(None)

    def _leave_if_broken(self, error: Exception) -> None:
        """After a device-side assert or a stray access, no CUDA call of this process will work again."""
        try:
            self.device.synchronize()
        except RuntimeError:
            print(facts.failure(error)["reason"], file=sys.stderr, flush=True)
            os._exit(1)

    def tidy(self) -> None:
        gc.collect()
        self.device.release()


def _versions(batches: Sequence[Inputs]) -> list[int]:
    return [t._version for inputs in batches for t in bits.operands(inputs) if isinstance(t, torch.Tensor)]


def _floor(trial: Trial, row: Row, traffic: tuple[int, int] | None, bandwidth: Bandwidth) -> Row:
    if traffic is None:
        return {}
    if not trial.impl.sparse:
        return bandwidth.floor(*traffic)
    if trial.case.options.get("sparse") == "coalesced":
        return bandwidth.floor(traffic[0], row["output_bytes"])
    return {}  # an uncoalesced gradient may alias its inputs and move nothing
