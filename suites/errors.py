"""The one error that commands show as a line of text, with exit code 2."""


class UsageError(Exception):
    """The command cannot run. The message says why and, where there is one, names the fix."""
