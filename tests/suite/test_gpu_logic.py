"""The decisions around a GPU, against stand-ins for NVML and torch.cuda. No GPU is used."""

from contextlib import nullcontext
from types import SimpleNamespace

import pynvml
import pytest
import torch

from suites import devices
from suites.devices import cuda, nvml
from suites.model.errors import UsageError


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def library(monkeypatch):
    fake = SimpleNamespace(
        **{name: value for name, value in vars(pynvml).items() if name.startswith("NVML")},
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=lambda uuid: "handle" if uuid == "GPU-abc" else refuse(),
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetClockInfo=lambda handle, kind: 1000 + kind,
        nvmlDeviceGetPowerUsage=lambda handle: 250_000,
        nvmlDeviceGetTemperature=refuse,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: 0x01 | 0x04,
    )
    monkeypatch.setattr(nvml, "pynvml", fake)
    return fake


def test_state_is_read_by_uuid_and_gaps_are_null(library):
    assert vars(nvml.Gpu("abc").state()) == {
        "driver_version": "580.1",
        "sm_clock_mhz": 1000 + pynvml.NVML_CLOCK_SM,
        "memory_clock_mhz": 1000 + pynvml.NVML_CLOCK_MEM,
        "temperature_c": None,
        "power_w": 250,
        "power_limit_w": None,
    }
    assert nvml.Gpu("another").throttles() is None


def test_the_newer_query_comes_first_and_idling_is_no_throttle(library):
    assert nvml.Gpu("abc").throttles() == ["power_cap"]
    library.nvmlDeviceGetCurrentClocksEventReasons = lambda handle: 0x01
    assert nvml.Gpu("abc").throttles() == []


def test_a_sample_flushes_the_cache_and_brackets_the_call_with_events(library, monkeypatch):
    log = []

    def logs(entry):
        return lambda *_: log.append(entry)

    event = SimpleNamespace(record=logs("event"), synchronize=logs("wait"), elapsed_time=lambda stop: 2.0)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "synchronize", logs("wait"))
    monkeypatch.setattr(torch.cuda, "_sleep", logs("spin"))
    monkeypatch.setattr(
        torch.cuda,
        "get_device_properties",
        lambda _: SimpleNamespace(uuid="abc", name="GPU", total_memory=1, L2_cache_size=1, major=9, minor=0),
    )
    clock = cuda.Cuda("cuda:0")
    clock._flush = SimpleNamespace(zero_=logs("flush"))
    sample = clock.sample(
        SimpleNamespace(context=nullcontext, reset=logs("reset"), run=logs("run"), wall_clock=False), 1
    )
    assert " ".join(log) == "reset flush wait run wait reset flush spin event run event wait"
    assert (sample.seconds, sample.throttles) == (0.002, ["power_cap"])


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "get", str)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("auto", [0]),
        ("cuda", [0]),
        ("cuda:2", [2]),
        ("cuda:2, cuda:0,cuda:2", [2, 0]),
        ("cuda:all", [0, 1, 2]),
    ],
)
def test_device_lists(three_gpus, text, numbers):
    assert devices.resolve(text) == [f"cuda:{number}" for number in numbers]


def test_a_gpu_that_is_not_there(three_gpus):
    with pytest.raises(UsageError, match="no cuda:3"):
        devices.resolve("cuda:0,cuda:3")
