"""A GPU's state, read from NVML. Whatever NVML will not tell is None. Nothing is ever set."""

from contextlib import suppress
from typing import Any

import pynvml

from suites.model.measurement import DeviceState

# Idling and clocks that an administrator chose are no throttling.
_THROTTLES = {
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


def _ask(function: str, *args: Any) -> Any:
    with suppress(pynvml.NVMLError, AttributeError):
        return getattr(pynvml, function)(*args)
    return None


class Gpu:
    """Found by torch's UUID for it, because NVML and CUDA number devices differently."""

    def __init__(self, uuid: str) -> None:
        _ask("nvmlInit")
        names = [uuid] if uuid.startswith(("GPU-", "MIG-")) else [f"GPU-{uuid}", f"MIG-{uuid}"]
        handles = (_ask("nvmlDeviceGetHandleByUUID", name) for name in names)
        self._handle = next((handle for handle in handles if handle is not None), None)

    def _read(self, what: str, *args: Any) -> Any:
        return None if self._handle is None else _ask(f"nvmlDeviceGet{what}", self._handle, *args)

    def is_exclusive(self) -> bool:
        return self._read("ComputeMode") == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS

    def process_count(self) -> int | None:
        running = self._read("ComputeRunningProcesses")
        return None if running is None else len(running)

    def throttles(self) -> list[str] | None:
        mask = self._read("CurrentClocksEventReasons")
        if mask is None:
            mask = self._read("CurrentClocksThrottleReasons")
        return None if mask is None else [name for bit, name in _THROTTLES.items() if mask & bit]

    def state(self) -> DeviceState:
        power, limit = self._read("PowerUsage"), self._read("EnforcedPowerLimit")
        driver = _ask("nvmlSystemGetDriverVersion")
        return DeviceState(
            driver_version=driver.decode() if isinstance(driver, bytes) else driver,
            sm_clock_mhz=self._read("ClockInfo", pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=self._read("ClockInfo", pynvml.NVML_CLOCK_MEM),
            temperature_c=self._read("Temperature", pynvml.NVML_TEMPERATURE_GPU),
            power_w=None if power is None else power / 1000,
            power_limit_w=None if limit is None else limit / 1000,
        )
