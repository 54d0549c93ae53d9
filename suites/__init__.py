"""The benchmark suites. Names load on first use, so that reading results never imports torch."""

from suites import _aliases

__all__ = ["Unsupported", "diagnose", "implementation", "race", "record"]

_aliases.install()
__getattr__ = _aliases.lazy_names(__name__)
