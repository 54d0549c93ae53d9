from tests.suite.helpers import plan


def tasks(*flags):
    return plan("--preset=smoke", *flags)
