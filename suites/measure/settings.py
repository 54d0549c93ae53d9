"""How a worker measures."""

from dataclasses import dataclass

SECONDS_PER_IMPL = {"smoke": 0.04, "default": 0.2, "full": 1.0}  # the timing budget of one case


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    allocator: str
    preset: str
    plugins: tuple[str, ...] = ()
    kernels: bool = True  # whether any of our implementations races
    timeout_s: float = 300
