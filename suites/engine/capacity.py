"""Refusing a case that cannot fit, before it allocates anything."""

from suites.catalog.registry import suite_of
from suites.devices import Device
from suites.model.cases import Case
from suites.results.words import size


def device_bytes(case: Case, device: Device) -> int:
    suite = suite_of(case)
    return device.charged(suite.footprint(case), suite.host_footprint(case))


def refusal(case: Case, device: Device, free: int, free_on_host: int) -> str | None:
    for place, needed, available in (
        (device.name, device_bytes(case, device), free),
        ("the host", suite_of(case).host_footprint(case), free_on_host),
    ):
        if needed > available:
            return f"it needs about {size(needed)} and {place} has {size(available)} available"
    return None
