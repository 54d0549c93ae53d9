"""python -m suites.history"""

from suites.cli.main import start

if __name__ == "__main__":
    start("history")
else:
    from suites.cli.history import main as main
