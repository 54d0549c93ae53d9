"""One device's workers. All implementations of a case run on one device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from suites import devices
from suites.devices import host
from suites.engine import capacity
from suites.engine.launchers import ForkServer, ProfilerServer, Spawner
from suites.engine.process import WorkerProcess, add_second_opinion, environment
from suites.model.cases import EDGES_PRESET, Task
from suites.model.config import Settings
from suites.model.errors import Failed, UsageError
from suites.model.measurement import NOT_RUN, Measurement


class DeviceWorkers:
    """One times, one repeats the results, and one profiles: a GPU profiler slows later launches."""

    def __init__(
        self,
        settings: Settings,
        devices_in_use: int,
        profiles: tuple[Path, str] | None,
        imports: Sequence[str],
    ) -> None:
        self.device, self.stop = devices.get(settings.device), Event()
        self._devices_in_use, self._profiles = devices_in_use, profiles
        self._only_checks = settings.preset == EDGES_PRESET
        # On an exclusive device each case restarts them in turn, which only a fork does cheaply.
        launcher = ForkServer if self.device.exclusive else Spawner
        wanted = [settings, replace(settings, allocator="system")]
        # The one that times is always a fork, so that `start_afresh` is cheap too.
        self._launchers = [ForkServer(environment(wanted[0])), launcher(environment(wanted[1]))]
        if self.device.type == "cpu":  # an import may start CUDA, which no fork survives
            self._launchers[0].imports = imports
        if profiles:
            launcher = ProfilerServer if self.device.profiles_once else launcher
            wanted.append(settings)
            self._launchers.append(launcher(environment(settings)))
        self._workers = list(map(partial(WorkerProcess, stop=self.stop), self._launchers, wanted))

    def open(self) -> None:
        workers = self._workers[: 1 if self.device.exclusive or self._only_checks else None]
        for worker in workers:
            worker.start()
        for worker in workers:  # nothing may still be loading while anything is timed
            worker.wait_until_ready()
        self._free_on_host = host.available_bytes() // self._devices_in_use
        try:
            self._free, self._bandwidth = workers[0].call("probe_device")
        except Failed as failure:
            raise UsageError(f"could not measure {self.device.name}'s bandwidth: {failure.reason}") from None

    def close(self) -> None:
        for worker, launcher in zip(self._workers, self._launchers, strict=True):
            worker.close()
            launcher.close()

    def measure(self, task: Task) -> dict[str, Measurement]:
        if reason := capacity.refusal(task.case, self.device, self._free, self._free_on_host):
            return {name: Measurement("out_of_memory", NOT_RUN + reason) for name in task.impls}
        others = self._other_processes()
        found = self._turn_of(0).survive("measure", task, self._bandwidth)
        others = self._other_processes() or others
        add_second_opinion(self._turn_of(1), task, found)
        for name in task.impls:
            if self._profiles and found[name].measured:
                self._profile(Task(task.case, (name,)), found[name], *self._profiles)
        return {name: replace(found[name], other_processes=others) for name in task.impls}

    def start_afresh(self) -> None:
        """End every worker, and start a new one for `retime`."""
        for worker in self._workers:
            worker.close()
        self._workers[0].wait_until_ready()
        try:
            self._workers[0].call("warm_heap")
        except Failed as failure:
            raise UsageError(failure.reason) from None

    def retime(self, task: Task) -> dict[str, Measurement]:
        found = self._workers[0].survive("retime", task)
        others = self._other_processes()
        return {name: replace(found[name], other_processes=others) for name in task.impls}

    def _profile(self, task: Task, found: Measurement, out: Path, run_id: str) -> None:
        from suites.results import profiles  # which imports pandas

        worker = self._turn_of(2)
        (profiled,) = worker.survive("profile", task, out, run_id).values()
        if self.device.profiles_once:
            worker.close()
        path = found.profile_path = profiled.profile_path
        fault = profiles.read(out / path).loss if path else f"no profile: {profiled.reason}"
        found.reason = "; ".join(filter(None, [found.reason, fault])) or None

    def _other_processes(self) -> int | None:
        return self.device.other_processes(sum(worker.ready for worker in self._workers))

    def _turn_of(self, place: int) -> WorkerProcess:
        for other in self._workers if self.device.exclusive else ():
            if other is not self._workers[place]:
                other.close()
        return self._workers[place]
