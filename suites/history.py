"""python -m suites.history"""

from suites.cli.history import main
from suites.cli.main import exit_with

if __name__ == "__main__":
    exit_with(main)
