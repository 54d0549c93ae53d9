import argparse

from suites import selection, trial
from suites.measure import facts


def races(*flags):
    parser = argparse.ArgumentParser()
    selection.add_arguments(parser)
    return selection.select(parser.parse_args(["--preset", "smoke", *flags]), "cpu")


def examine(case, impl):
    """The untimed part of a row."""
    try:
        return facts.facts(trial.prepare(case, impl, "cpu"))
    except Exception as error:
        return facts.failure(error)
