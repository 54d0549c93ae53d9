"""python -m suites.run"""

from suites.cli.main import exit_with
from suites.cli.run import main

if __name__ == "__main__":
    exit_with(main)
