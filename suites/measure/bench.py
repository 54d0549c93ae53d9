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

import psutil
import torch

from suites import plugins, registry
from suites.cases import Case
from suites.measure import allocator, bits, facts, memory
from suites.measure.clocks import Sample, clock_for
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
        self.device = torch.device(settings.device)
        self._impls: Sequence[str] = ()
        self._rows: Rows = {}
        torch.set_num_threads(settings.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        registry.load()
        plugins.load(settings.plugins)
        if settings.kernels:
            import_module("embedlab").load(self.device.type)
        # Autograd's first call imports modules. No implementation should pay for that.
        leaf = torch.ones(1, requires_grad=True, device=self.device)
        torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))
        gc.freeze()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    def bandwidth(self) -> Bandwidth:
        on_cpu = self.device.type == "cpu"
        size = 2**30 if not on_cpu else 2**27 if self.settings.preset == "smoke" else 2**29
        if on_cpu and self.settings.allocator == "retained":
            allocator.prefault(2 * size)
        probes = on_cpu and self.settings.kernels
        return measure_bandwidth(self.device, clock_for(self.device), size, probes)

    def race(self, case: Case, impls: Sequence[str], bandwidth: Bandwidth) -> Rows:
        """Check, repeat, weigh and time each implementation."""
        with self._case(impls) as rows:
            suite = registry.SUITES[case.suite]
            batches = make_batches(case, self.device)
            common = {**batches[0].columns, "input_digest": bits.input_digest(batches[0])}
            traffic = suite.traffic(batches[0])
            trials = self._examine(batches)

            clock = clock_for(self.device)

            def turn(trial: Trial, calls: int) -> Sample | None:
                with self._running(trial.impl.name, case):
                    return clock.sample(trial, calls)
                return None

            gc.disable()
            times = time_trials(trials, clock, turn, SECONDS_PER_IMPL[self.settings.preset] * len(trials))
            common |= asdict(bandwidth) | clock.state()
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
            batches = make_batches(case, self.device, 1)
            for name in impls:
                with self._running(name, case):
                    trial = self._trial(name, batches)
                    results, growth = memory.process_growth(trial)
                    digest, size = bits.digest(results), memory.output_bytes(results)
                    del results
                    if growth is not None and growth > size + _LAZY_BYTES:
                        growth = memory.process_growth(trial)[1]
                    rows[name] = {"status": "ok", "digest": digest, "process_peak_bytes": growth}
                    del trial
        return rows

    def profile(self, case: Case, impls: Sequence[str], folder: Path) -> Rows:
        with self._case(impls) as rows:
            batches = make_batches(case, self.device, 1)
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
        threads = self.settings.other_thread_counts
        for number, name in enumerate(self._impls):
            versions = _versions(batches)
            with self._running(name, case):
                trial, beat = self._trial(name, batches), partial(self._pulse, number)
                self._rows[name] = facts.examine(trial, expected, threads, beat, passed)
            if not batches[0].reset and _versions(batches) != versions:
                self._rows[name] = {"status": "wrong", "reason": "it writes to its inputs"}
                batches = make_batches(case, self.device)
                trials = [self._trial(other.impl.name, batches) for other in trials]
            if self._rows[name]["status"] == "ok":
                trials.append(trial)
        return trials

    def _trial(self, name: str, batches: Sequence[Inputs]) -> Trial:
        return Trial(registry.IMPLEMENTATIONS[batches[0].case.suite][name], batches, self.device)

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
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
        except Exception as error:
            self._rows[name] = facts.failure(error, registry.IMPLEMENTATIONS[case.suite][name].ours)
            self._leave_if_broken(error)
        self._pulse(None)

    def _leave_if_broken(self, error: Exception) -> None:
        """After a device-side assert or a stray access, no CUDA call of this process will work again."""
        if self.device.type == "cuda":
            try:
                torch.cuda.synchronize(self.device)
            except RuntimeError:
                print(facts.failure(error)["reason"], file=sys.stderr, flush=True)
                os._exit(1)

    def tidy(self) -> None:
        """Between requests, leave room for the other workers."""
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
        if psutil.Process().memory_info().rss > psutil.virtual_memory().available // 2:
            allocator.release()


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
