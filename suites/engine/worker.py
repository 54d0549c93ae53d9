"""What a worker process does, for a run and for a comparison alike."""

import gc
import mmap
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from suites import devices
from suites.catalog import control, plugins, registry  # noqa: F401  (control registers the empty op)
from suites.catalog.problem import Inputs
from suites.devices import Sample, host
from suites.engine import bits, examine, floor, imports, plan
from suites.engine.process import HEARTBEAT
from suites.engine.timing import time_trials, warm_up
from suites.engine.trial import Trial, make_batches
from suites.model.cases import BATCHES, EDGES_PRESET, Task
from suites.model.config import Selection, Settings
from suites.model.errors import Failed
from suites.model.measurement import Bandwidth, Measurement, Times

Found = dict[str, Measurement]  # by implementation

# The timing budget of one case.
_SECONDS_PER_IMPL = {"smoke": 0.04, "gate": 0.04, "survey": 0.1, "default": 0.2, "full": 1.0}
_STRANGER = (
    "it was registered in the calling process, which workers do not see; "
    "put it in a file for --plugin, or pass it to suites.race"
)
_LAZY_BYTES = 2**18  # a first call that grows the process by more than this may have been loading something


def preload() -> None:
    registry.load()
    import_module("torch.fx.experimental.symbolic_shapes")  # autograd.grad's first call imports it


def serve(connection: Connection, heartbeat: int) -> None:
    shared, beats = mmap.mmap(heartbeat, HEARTBEAT.size), count(1)
    worker = Worker(connection.recv(), lambda place: HEARTBEAT.pack_into(shared, 0, next(beats), place))
    gc.freeze()
    connection.send(None)
    while True:
        method, arguments = connection.recv()
        try:
            answer = getattr(worker, method)(*arguments)
        except Exception as error:
            answer = worker.blame(error)
        if method not in ("prepare", "pin", "turn"):  # which keep their trial
            worker.release()
        connection.send(answer)


class Worker:
    def __init__(self, settings: Settings, beat: Callable[[int], object] = lambda place: None) -> None:
        self.settings, self.device, self._beat = settings, devices.get(settings.device), beat
        self._impls: Sequence[str] = ()
        self._running: registry.Implementation | None = None
        self._batches: list[Inputs] = []
        self._trial: Trial | None = None
        self._held = ExitStack()  # the context of the trial that takes turns
        self._padding: list[object] = []
        self._cores, self._started_in = host.allowed_cores(), Path.cwd()
        torch.set_num_threads(settings.threads)
        self.device.open()
        self._load_code()
        # NVIDIA's containers and plug-ins turn TF32 on, whose products no float32 bound allows.
        torch.set_float32_matmul_precision("highest")
        # Autograd's first call imports modules. No implementation should pay for that.
        leaf = torch.ones(1, requires_grad=True, device=self.device.name)
        torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))

    def torch_version(self) -> str:
        return str(torch.__version__)

    def side_plan(self, asked: Selection) -> plan.SidePlan:
        with chdir(self._started_in):  # both sides read the same --trace, not their copies'
            return plan.for_side(asked, self.device)

    def probe_device(self) -> tuple[int, Bandwidth | None]:
        """The device's free bytes and, where anything is timed, its bandwidth."""
        if self.settings.preset == EDGES_PRESET:
            return self.device.free_bytes(), None
        return self.device.free_bytes(), floor.measure_bandwidth(self.device, self.settings)

    def warm_heap(self) -> None:
        """Leave the heap as `probe_device` does."""
        self.device.prepare_sweep(self.settings.preset == "smoke")

    def check(self, task: Task) -> Found:
        """Check, repeat and weigh each implementation. On an edge case, only check it."""
        return self._check(task)[0]

    def measure(self, task: Task, bandwidth: Bandwidth | None) -> Found:
        """Check them, then time those that did not fail. Without a bandwidth there is no floor."""
        known = (
            registry.IMPLEMENTATIONS.get(task.case.suite, {}) if task.case.suite in registry.SUITES else {}
        )
        if strangers := {name: Measurement("skipped", _STRANGER) for name in task.impls if name not in known}:
            rest = Task(task.case, tuple(name for name in task.impls if name in known))
            return strangers | (self.measure(rest, bandwidth) if rest.impls else {})
        if task.case.workload.edge:
            return self.check(task)
        (found, trials), suite = self._check(task), registry.suite_of(task.case)

        traffic = suite.traffic(self._batches[0]) if bandwidth else None
        budget_s = _SECONDS_PER_IMPL[self.settings.preset] * len(trials)
        sweeps = floor.Sweeps(self.device, self.settings, traffic)
        times = self._time(trials, found, budget_s, sweeps)
        bandwidth = bandwidth and sweeps.bandwidth(bandwidth)
        state = self.device.state()
        for trial, taken in times.items():
            found[trial.impl.name].times = taken
            if bandwidth:
                floor.add_floor(found[trial.impl.name], trial, traffic, bandwidth)
            with self._blaming(trial.impl.name, found):
                found[trial.impl.name].suite_columns.update(suite.metrics(trial))
        for measurement in found.values():
            measurement.bandwidth, measurement.state = bandwidth, state
        return self._described(found)

    def retime(self, task: Task) -> Found:
        """Only the times of implementations that another process has checked, from the fewest rounds."""
        self._open(task)
        found: Found = {}
        trials: list[Trial] = []
        for name in task.impls:
            with self._blaming(name, found):
                trials.append(self._enter(name))
        trials = [trial for trial in trials if trial.impl.name not in found]
        # The sweeps of a large case empty the caches, so they take their turns as they did at first.
        traffic = registry.suite_of(task.case).traffic(self._batches[0])
        times = self._time(trials, found, 0, floor.Sweeps(self.device, self.settings, traffic))
        return found | {trial.impl.name: Measurement("ok", times=taken) for trial, taken in times.items()}

    def repeat(self, task: Task) -> Found:
        """In a second process: each implementation's digest, and the process's growth."""

        def once(trial: Trial) -> Measurement:
            results, growth = self.device.process_growth(trial.result)
            digest, size = bits.digest(results), bits.output_bytes(results)
            del results
            if growth is not None and growth > size + _LAZY_BYTES:
                growth = self.device.process_growth(trial.result)[1]
            return Measurement("ok", digest=digest, process_peak_bytes=growth)

        return self._each(task, once)

    def profile(self, task: Task, out: Path, run_id: str) -> Found:
        from suites.engine.profiler import profile  # which imports pandas

        def once(trial: Trial) -> Measurement:
            folder = profile(trial, out / "profiles" / run_id)
            return Measurement("ok", profile_path=folder.relative_to(out).as_posix())

        return self._each(task, once)

    def prepare(self, task: Task, planted: float | None) -> float | None:
        """Warm the task's one implementation up for `turn`. Returns a rough time per call."""
        host.pin(self._cores)
        self._open(task)
        self._trial = trial = self._enter(task.impls[0])
        if planted is not None:
            self.device.slow_down(trial, planted)
        self._held.enter_context(trial.context())  # once, since it can cost far more than a turn
        trial.context = nullcontext
        gc.disable()

        def call() -> Sample:
            self._blame_on(trial.impl)
            return self.device.sample(trial, 1, watched=False)

        return warm_up(call)

    def turn(self, calls: int, warm: bool) -> float:
        """Seconds per call."""
        trial = self._trial
        assert trial is not None
        if warm:  # off the clock, because the other side has just had the caches
            self._blame_on(trial.impl)
            trial.reset()
            trial.run()
        self._blame_on(trial.impl)
        return self.device.sample(trial, 1 if trial.mutates else calls, watched=False).seconds

    def pin(self, cores: set[int]) -> None:
        host.pin(cores)

    def blame(self, error: Exception) -> Failed:
        """An error outside any implementation, as in building the inputs, fails them all."""
        if isinstance(error, Failed):
            return error
        impl = self._running
        status, reason = examine.failure(error, ours=not impl or impl.ours)
        return Failed(status, reason, impl.name if impl else None, fatal=self._is_broken())

    def release(self) -> None:
        """Drop the case, to leave room for the other workers."""
        self._held.close()
        self._batches, self._trial = [], None
        self._blame_on(None)
        gc.enable()
        gc.collect()
        if not self._is_broken():
            self.device.release()

    def _is_broken(self) -> bool:
        """After a device-side assert, no call of this process will work again."""
        with suppress(RuntimeError):
            self.device.synchronize()
            return False
        return True

    def _load_code(self) -> None:
        if folder := self.settings.kernels_folder:
            # A fork inherits its parent's addresses, so a side's libraries would land alike in all its pairs.
            self._padding += [mmap.mmap(-1, mmap.PAGESIZE * random.randint(1, 2048)) for _ in range(4)]
            self._shift_heap()
            sys.path.insert(0, str(folder))
            sys.dont_write_bytecode = False  # the copy is ours, and every worker imports it
        registry.load()
        if self.settings.kernels:
            kernels = import_module("embedlab")
            if folder and not Path(str(kernels.__file__)).is_relative_to(folder):
                raise ImportError(f"embedlab came from {kernels.__file__}, not from this side")
            kernels.load(self.device.type)
        if self.settings.snapshot:
            imports.redirect(self.settings.snapshot)
        plugins.load(self.settings.plugins, may_move=True)

    def _shift_heap(self) -> None:
        """Move the next allocations, so that a lucky alignment belongs to one process and not to a side."""
        if self.settings.kernels_folder:
            self._padding += [bytes(random.randint(1, 2**power)) for power in (6, 9, 12, 14, 16)]

    def _open(self, task: Task, batches: int = BATCHES) -> None:
        self._held.close()
        self._impls, self._trial = task.impls, None
        if self._batches and self._batches[0].case.id != task.case.id:
            self.release()
        if not self._batches:
            self._shift_heap()
            self._batches = make_batches(task.case, self.device.name, batches)

    def _enter(self, name: str) -> Trial:
        impl = registry.IMPLEMENTATIONS[self._batches[0].case.suite][name]
        trial = Trial(impl, self._batches, torch.device(self.device.name), lambda: self._blame_on(impl))
        trial.wall_clock |= self.settings.wall_clock
        return trial

    def _time(
        self, trials: Sequence[Trial], found: Found, budget_s: float, sweeps: floor.Sweeps
    ) -> dict[Trial, Times]:
        """A trial that fails meanwhile has no times, and its failure goes into `found`."""

        def turn(trial: Trial, calls: int, watched: bool = True) -> Sample | None:
            with self._blaming(trial.impl.name, found):
                return self.device.sample(trial, calls, watched)
            return None

        shortest_s, warm_turn = self.device.shortest_sample_s, partial(turn, watched=False)
        gc.disable()
        times = time_trials(trials, shortest_s, turn, budget_s, sweeps.take_turn, warm_turn)
        gc.enable()
        return times

    def _each(self, task: Task, once: Callable[[Trial], Measurement]) -> Found:
        self._open(task, 1)
        found: Found = {}
        for name in task.impls:
            with self._blaming(name, found):
                found[name] = once(self._enter(name))
        return found

    def _check(self, task: Task) -> tuple[Found, list[Trial]]:
        self._open(task)
        self._input_digest = bits.input_digest(self._batches[0])
        judge = examine.Judge(self._batches[0])
        threads = sorted({1, 2, 3} - {self.settings.threads})[:2] if self.device.varies_with_threads else []
        found: Found = {}
        trials: list[Trial] = []
        for name in task.impls:
            versions = bits.versions(self._batches)
            with self._blaming(name, found):
                trials.append(self._enter(name))
                if task.case.workload.edge:
                    found[name] = judge.first_result(trials[-1])[0]
                else:
                    found[name] = examine.examine(trials[-1], judge, threads)
            overwritten = not self._batches[0].reset and bits.versions(self._batches) != versions
            if overwritten:
                found[name] = Measurement("wrong", "it writes to its inputs")
            trials = [trial for trial in trials if found[trial.impl.name].measured]
            if overwritten:
                self._batches = make_batches(task.case, self.device.name)
                trials = [self._enter(trial.impl.name) for trial in trials]
                self._blame_on(None)
                judge = examine.Judge(self._batches[0])
        return self._described(found), trials

    def _described(self, found: Found) -> Found:
        for measurement in found.values():
            measurement.input_digest = self._input_digest
            measurement.suite_columns = {**self._batches[0].columns, **measurement.suite_columns}
        return found

    def _blame_on(self, impl: registry.Implementation | None) -> None:
        """Whatever goes wrong from now on, a crash or a hang included, is this one's. --timeout restarts."""
        self._running = impl
        self._beat(self._impls.index(impl.name) if impl else -1)

    @contextmanager
    def _blaming(self, name: str, found: Found) -> Iterator[None]:
        self._blame_on(registry.IMPLEMENTATIONS[self._batches[0].case.suite][name])
        try:
            yield
            self.device.synchronize()
        except Exception as error:
            if (failure := self.blame(error)).fatal:
                raise failure from error
            found[name] = Measurement(failure.status, failure.reason)
        self._blame_on(None)
