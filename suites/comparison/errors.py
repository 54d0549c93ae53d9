"""The one error that a comparison expects."""

from suites.errors import UsageError


class ComparisonError(UsageError):
    """The comparison could not be made. The message gives the cause and, where there is one, the fix."""
