"""NVML's answers about the stand-in GPUs. It numbers them backwards, as real NVML may."""

from types import SimpleNamespace

from tests.cuda.standin import machine
from tests.cuda.standin.card import contexts


def install(nvml):
    def refuse(*_):
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    def by_uuid(uuid):
        number = uuid.removeprefix("GPU-standin-")
        return SimpleNamespace(number=int(number)) if number.isdigit() else refuse()

    def running(handle):  # under the host's process ids, as in a container
        count = len(contexts(handle.number)) + machine().strangers
        return [SimpleNamespace(pid=10**7 + place) for place in range(count)]

    exclusive = nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    vars(nvml).update(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "stand-in",
        nvmlDeviceGetHandleByUUID=by_uuid,
        nvmlDeviceGetHandleByIndex=lambda index: SimpleNamespace(number=machine().gpus - 1 - index),
        nvmlDeviceGetComputeMode=lambda handle: exclusive if machine().exclusive else 0,
        nvmlDeviceGetComputeRunningProcesses=running,
        nvmlDeviceGetCurrentClocksEventReasons=lambda handle: 0x01,  # idle
        nvmlDeviceGetClockInfo=lambda handle, kind: 1000 + handle.number,
        nvmlDeviceGetTemperature=refuse,
        nvmlDeviceGetPowerUsage=refuse,
        nvmlDeviceGetEnforcedPowerLimit=refuse,
    )
