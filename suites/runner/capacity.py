"""Refusing a case that cannot fit, before it allocates anything."""

from rich.filesize import decimal

from suites.cases import Case
from suites.devices import Device
from suites.registry import SUITES


def device_bytes(case: Case, device: Device) -> int:
    suite = SUITES[case.suite]
    return device.charged(suite.footprint(case), suite.host_footprint(case))


def refusal(case: Case, device: Device, free: int, free_on_host: int) -> str | None:
    for place, needed, available in (
        (device.name, device_bytes(case, device), free),
        ("the host", SUITES[case.suite].host_footprint(case), free_on_host),
    ):
        if needed > available:
            return f"it needs about {decimal(needed)} and {place} has {decimal(available)} available"
    return None
